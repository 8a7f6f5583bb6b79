import type { NodeContext } from '../features/context.ts';
import type { Feature, NodeHalf } from '../features/feature.ts';
import { FEATURES } from '../features/index.ts';
import type { AddressSource } from '../model/address-source.ts';
import type { Driver } from '../model/driver.ts';
import type { Step } from '../model/step.ts';

export interface LoadedNodeHalf extends NodeHalf {
  readonly drivers: readonly Driver[];
  readonly sources: readonly AddressSource[];
  readonly steps: readonly Step[];
}

async function loadNodeHalf(feature: Feature, context: NodeContext): Promise<LoadedNodeHalf> {
  const { drivers = [], sources = [], steps = [] } = feature;
  const half = (await feature.node?.())?.open(context) ?? {};
  return {
    ...half,
    drivers: await Promise.all(drivers.map(async (driver) => driver.create(context, half))),
    sources: sources.map((source) => source.create(context, half)),
    steps: await Promise.all(steps.map(async (step) => step.create(context, half))),
  };
}

export function loadNodeHalves(context: NodeContext): Promise<LoadedNodeHalf[]> {
  return Promise.all(FEATURES.map((feature) => loadNodeHalf(feature, context)));
}
