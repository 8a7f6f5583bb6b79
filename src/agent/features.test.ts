import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { DRIVERS, SOURCES } from '../features/index.ts';
import { openHost } from '../linux/host.ts';
import { silentLog } from '../runtime/log.ts';
import { Metrics } from '../runtime/metrics.ts';
import { loadNodeHalves } from './features.ts';

/** The halves of an agent that has been told to stop, so that they open no watch. */
async function load({ neutron = true } = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'pb-features-'));
  const host = openHost();
  onTestFinished(() => {
    host.close();
    rmSync(folder, { recursive: true });
  });
  return loadNodeHalves({
    options: { nodeName: 'w1', cniConfDir: folder, stateDir: folder, runDir: folder, neutron },
    host,
    drivers: DRIVERS,
    log: silentLog,
    signal: AbortSignal.abort(),
    metrics: new Metrics(silentLog),
    settings: { read: (schema) => schema.parse({}) },
    nodes: { onChange() {}, onListed() {}, list: () => [] },
  });
}

test('each driver on a node takes the configs that validation takes for it', async () => {
  const drivers = (await load()).flatMap((half) => half.drivers);
  const takers = (plugin) =>
    drivers.filter((driver) => driver.accepts({ ...plugin, networkType: 'vlan' })).map(({ name }) => name);
  expect(drivers.map(({ name }) => name)).toEqual(DRIVERS.map(({ name }) => name));
  for (const { name, selectedOnlyBy } of DRIVERS) {
    expect(takers({ type: name })).toEqual(selectedOnlyBy === 'driver' ? [] : [name]);
    expect(takers({ type: 'patchbay', driver: name })).toEqual(selectedOnlyBy === 'type' ? [] : [name]);
  }
});

test('each ipam type that validation knows has one source on a node', async () => {
  const sources = (await load()).flatMap((half) => half.sources);
  for (const { types, servesPlugins } of SOURCES) {
    for (const type of types) {
      const takers = sources.filter((source) => source.accepts({ type }));
      expect(takers.map((source) => source.servesPlugins)).toEqual([servesPlugins]);
    }
  }
});

test("without Neutron's rights, a Pod that asks for a port is told the chart's value, and can be deleted", async () => {
  const sources = (await load({ neutron: false })).flatMap((half) => half.sources);
  const source = sources.find((one) => one.accepts({ type: 'neutron' }));
  expect(() => source.validate({})).toThrow('rbac.neutron');
  await expect(source.release({})).resolves.toBeUndefined();
});
