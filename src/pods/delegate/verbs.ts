// Calls for one `type: patchbay` network, from Multus or any other CNI runtime.
import type { NetworkCall } from '../../cni/plugin-call.ts';
import type { CniHandler } from '../../cni/server.ts';
import type { CniRequest } from '../../cni/protocol.ts';
import { readResult, writeResult } from '../../cni/result-versions.ts';
import type { Engine } from '../../engine/engine.ts';
import { describeProblem } from '../../engine/problem.ts';
import type { Providers } from '../../engine/providers.ts';
import type { AttachmentSpec } from '../../model/attachment.ts';
import { Fault } from '../../model/fault.ts';
import { ipamOf } from '../../model/network.ts';
import type { Result } from '../../model/result.ts';
import { same } from '../../model/equality.ts';
import { sandboxOf } from '../request.ts';
import { configOf } from './spec.ts';
import { type NetworkVerbs, validAttachments } from '../gc-status.ts';

export interface DelegateDeps {
  readonly engine: Engine;
  readonly providers: Providers;
  readonly networkVerbs: NetworkVerbs;
  readonly specOf: (request: CniRequest) => Promise<AttachmentSpec>;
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

async function add(deps: DelegateDeps, request: CniRequest): Promise<object> {
  const key = keyOf(request.containerId, request.ifName);
  const spec = await deps.specOf(request);
  const present = deps.engine.record(key);
  const had = present?.deleted ? undefined : present?.attachments[0]?.spec;
  if (had && !same([had.selection, had.network.config], [spec.selection, spec.network.config])) {
    throw new Fault('InterfaceInUse', `${request.ifName} is attached with other settings; DEL it first`);
  }
  const result = await deps.engine.add({ key, origin: 'delegate', sandbox: sandboxOf(request) }, { spec });
  const { prevResult } = request.config;
  return writeResult(prevResult ? appended(readResult(prevResult), result) : result, request.cniVersion);
}

/** Fails only while the link is still there. A release that waits for the API server is the agent's to retry. */
async function del({ engine }: DelegateDeps, request: CniRequest): Promise<undefined> {
  const key = keyOf(request.containerId, request.ifName);
  const [pending] = await engine.delete(key);
  const linkStays = engine.record(key)?.attachments.some(({ phase }) => phase === 'removing');
  if (pending && linkStays) throw new Fault(pending.fault.reason, describeProblem(pending));
}

/** The network's IPAM plugin, where that is executed. */
function ipamCalls({ providers }: DelegateDeps, request: CniRequest): NetworkCall[] {
  const config = configOf(request);
  return config.plugins.flatMap((plugin): NetworkCall[] => {
    const ipam = ipamOf(plugin);
    const executed = ipam && !providers.nativeSourceFor(ipam);
    return executed ? [{ config, plugin, ipam: 'only', folders: request.pluginFolders }] : [];
  });
}

function gc(deps: DelegateDeps, request: CniRequest): Promise<undefined> {
  const { name } = configOf(request);
  const valid = validAttachments(request);
  const garbage = deps.engine
    .records()
    .filter(
      ({ origin, attachments }) => origin === 'delegate' && attachments[0]?.spec.network.config.name === name,
    )
    .filter(({ key }) => !valid.some(({ containerID, ifname }) => keyOf(containerID, ifname) === key));
  return deps.networkVerbs.gc(garbage, ipamCalls(deps, request), valid);
}

export function delegateVerbs(deps: DelegateDeps): CniHandler {
  return async (request) => {
    switch (request.command) {
      case 'ADD':
        return add(deps, request);
      case 'DEL':
        return del(deps, request);
      case 'CHECK':
        return deps.engine.verify(keyOf(request.containerId, request.ifName)).then(() => undefined);
      case 'GC':
        return gc(deps, request);
      case 'STATUS':
        return deps.networkVerbs.status(ipamCalls(deps, request));
    }
  };
}
