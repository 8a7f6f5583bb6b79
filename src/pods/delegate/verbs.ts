// Calls for one `type: patchbay` network, from Multus or any other CNI runtime.
import type { NetworkCall, PluginRunner } from '../../cni/plugin-runner.ts';
import type { CniRequest } from '../../cni/protocol.ts';
import { readResult, writeResult } from '../../cni/result-versions.ts';
import type { Engine } from '../../engine/engine.ts';
import { describeProblem } from '../../engine/site.ts';
import type { AddressSource } from '../../model/address-source.ts';
import { Fault } from '../../model/fault.ts';
import { PLUGIN_TYPE } from '../../model/names.ts';
import { ipamOf } from '../../model/network.ts';
import type { Result } from '../../model/result.ts';
import { same } from '../../model/equality.ts';
import { sandboxOf } from '../cni-verbs.ts';
import { configOf, delegatedSpec, type SpecParts } from './spec.ts';
import { collect, requireAvailable, validAttachments } from '../network-verbs.ts';

export interface DelegateParts extends SpecParts {
  readonly engine: Engine;
  readonly plugins: PluginRunner;
  readonly sources: readonly AddressSource[];
}

function keyOf(containerId: string, ifName: string): string {
  return `${containerId}:${ifName}`;
}

function appended(earlier: Result, own: Result): Result {
  const ips = own.ips.map((ip) => ({ ...ip, interface: (ip.interface ?? 0) + earlier.interfaces.length }));
  return {
    interfaces: [...earlier.interfaces, ...own.interfaces],
    ips: [...earlier.ips, ...ips],
    routes: [...earlier.routes, ...own.routes],
    dns: own.dns ?? earlier.dns,
  };
}

async function add(parts: DelegateParts, request: CniRequest): Promise<object> {
  const key = keyOf(request.containerId, request.ifName);
  const spec = await delegatedSpec(parts, request);
  const present = parts.engine.record(key);
  const had = present?.deleted ? undefined : present?.attachments[0]?.spec;
  if (had && !same([had.selection, had.network.config], [spec.selection, spec.network.config])) {
    throw new Fault('InterfaceInUse', `${request.ifName} is attached with other settings; DEL it first`);
  }
  const result = await parts.engine.add({ key, origin: 'delegate', sandbox: sandboxOf(request) }, [spec]);
  const { prevResult } = request.config;
  return writeResult(prevResult ? appended(readResult(prevResult), result) : result, request.cniVersion);
}

/** An address that waits for the API server is the agent's to release; a link that stays is the runtime's to know of. */
async function del({ engine }: DelegateParts, request: CniRequest): Promise<undefined> {
  const key = keyOf(request.containerId, request.ifName);
  const [owed] = await engine.delete(key);
  const linkStays = engine.record(key)?.attachments.some(({ phase }) => phase === 'removing');
  if (owed && linkStays) throw new Fault(owed.fault.reason, describeProblem(owed));
}

/** The network's IPAM plugin, where that is executed. */
function ipamCalls({ sources }: DelegateParts, request: CniRequest): NetworkCall[] {
  const config = configOf(request);
  return config.plugins.flatMap((plugin): NetworkCall[] => {
    const ipam = ipamOf(plugin);
    const executed = ipam && !sources.some((source) => source.accepts(ipam));
    return executed ? [{ config, plugin, ipam: 'only', folders: request.pluginFolders }] : [];
  });
}

function gc(parts: DelegateParts, request: CniRequest): Promise<undefined> {
  const [{ name }, valid] = [configOf(request), validAttachments(request)];
  const garbage = [...parts.engine.records()]
    .filter(
      ({ origin, attachments }) => origin === 'delegate' && attachments[0]?.spec.network.config.name === name,
    )
    .filter(({ key }) => !valid.some(({ containerID, ifname }) => keyOf(containerID, ifname) === key));
  return collect(parts.engine, parts.plugins, {
    garbage,
    calls: ipamCalls(parts, request),
    alsoValid: () => valid,
  });
}

export function isDelegateCall({ config }: CniRequest): boolean {
  return config['type'] === PLUGIN_TYPE && config['driver'] !== undefined;
}

export async function serveDelegate(parts: DelegateParts, request: CniRequest): Promise<object | undefined> {
  switch (request.command) {
    case 'ADD':
      return add(parts, request);
    case 'DEL':
      return del(parts, request);
    case 'CHECK':
      return parts.engine.verify(keyOf(request.containerId, request.ifName)).then(() => undefined);
    case 'GC':
      return gc(parts, request);
    case 'STATUS':
      return requireAvailable(parts.plugins, ipamCalls(parts, request));
  }
}
