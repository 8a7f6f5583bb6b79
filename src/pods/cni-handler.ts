// Serves the CNI calls that reach the agent's socket.
import { dirname } from 'node:path';
import AsyncLock from 'async-lock';
import type { ConfigFolder } from '../cni/config-folder.ts';
import type { PluginCall, Plugins } from '../cni/plugin-call.ts';
import type { CniRequest } from '../cni/protocol.ts';
import { readResult, writeResult } from '../cni/result-versions.ts';
import type { CniHandler } from '../cni/server.ts';
import type { Engine } from '../engine/engine.ts';
import type { Start } from '../engine/inputs.ts';
import { AttachmentFault, describeProblem } from '../engine/problem.ts';
import { type PodRef, qualifiedName, type Sandbox } from '../model/attachment.ts';
import { asFault, Fault, faultAbout } from '../model/fault.ts';
import { PLUGIN_TYPE } from '../model/names.ts';
import { leaseResult } from '../model/result.ts';
import type { Log } from '../runtime/log.ts';
import type { NetworkVerbs } from './gc-status.ts';
import type { Meters } from './metrics.ts';
import { primarySpec, runtimeConfigOf, sandboxOf } from './request.ts';

export interface PodVerbDeps {
  readonly engine: Engine;
  readonly folder: ConfigFolder;
  readonly plugins: Plugins;
  readonly networkVerbs: NetworkVerbs;
  readonly resolveStart: (request: CniRequest) => Promise<{ sandbox: Sandbox; start: Start }>;
  readonly onStartFailed: (pod: PodRef, fault: Fault) => void;
  /** Makes a record for a sandbox that Multus set up, if it did. */
  readonly adopt: (sandbox: Sandbox, primaryInterface: string) => Promise<unknown>;
}

async function add(
  { engine, resolveStart, onStartFailed }: PodVerbDeps,
  request: CniRequest,
): Promise<object> {
  try {
    const { sandbox, start } = await resolveStart(request);
    return writeResult(
      await engine.add({ key: sandbox.id, origin: 'added', sandbox }, start),
      request.cniVersion,
    );
  } catch (error) {
    const { pod, id } = sandboxOf(request);
    onStartFailed(pod, asFault(error));
    throw faultAbout(qualifiedName(pod) || id, error);
  }
}

/** The calls that the runtime would have made itself, for a primary network that Patchbay has no record of. */
function directCalls({ lastPrimary }: ConfigFolder, request: CniRequest): PluginCall[] {
  const spec = primarySpec(lastPrimary, request.ifName);
  const attachment = { ...spec, sandbox: sandboxOf(request), runtimeConfig: runtimeConfigOf(request) };
  const prevResult = request.config['prevResult'] ? readResult(request.config['prevResult']) : undefined;
  return spec.network.config.plugins.map((plugin) => ({
    attachment,
    plugin,
    netns: request.netns,
    prevResult,
  }));
}

/** A secondary network's failure is the agent's to retry. The primary's goes to the runtime, as without Patchbay. */
async function del({ engine, folder, plugins, adopt }: PodVerbDeps, request: CniRequest): Promise<undefined> {
  const { containerId, ifName } = request;
  if (!engine.record(containerId)) await adopt(sandboxOf(request), ifName);
  const origin = engine.record(containerId)?.origin;
  const pending = await engine.delete(containerId, request.pluginFolders);
  const primary = pending.find(
    (problem) => problem.interface === ifName && problem.fault.reason === 'PluginFailed',
  );
  if (primary) throw new Fault(primary.fault.reason, describeProblem(primary));
  if (origin !== 'added')
    for (const call of directCalls(folder, request).toReversed()) await plugins.del(call);
}

async function check({ engine, folder, plugins }: PodVerbDeps, request: CniRequest): Promise<undefined> {
  const origin = engine.record(request.containerId)?.origin;
  if (origin !== 'added') for (const call of directCalls(folder, request)) await plugins.check(call);
  if (origin !== undefined) await engine.verify(request.containerId);
}

/** The runtime's calls for a whole Pod. */
export function podVerbs(deps: PodVerbDeps): CniHandler {
  return (request) => {
    switch (request.command) {
      case 'ADD':
        return add(deps, request);
      case 'DEL':
        return del(deps, request);
      case 'CHECK':
        return check(deps, request);
      case 'GC':
        return deps.networkVerbs.gcPods(deps.folder.primary, request);
      case 'STATUS':
        return deps.networkVerbs.podStatus(deps.folder.primary, request);
    }
  };
}

export interface CniHandlerDeps {
  readonly engine: Engine;
  /** Absent in delegate mode. */
  readonly servePod?: CniHandler;
  readonly serveDelegate: CniHandler;
  /** Where executed plugins find the shim as their IPAM plugin. */
  readonly servedFolder: string;
  readonly meters: Meters;
  readonly log: Log;
}

/**
 * A call from a plugin that the engine is executing. It must not wait for that sandbox's lock, and need not:
 * the engine claims before the plugin's ADD, and releases after its DEL.
 */
function serveNested({ engine, servedFolder }: CniHandlerDeps, request: CniRequest): object | undefined {
  if (request.command !== 'ADD') return undefined;
  if (dirname(request.program) !== servedFolder)
    throw new Fault('InvalidNetwork', 'a plugin that Patchbay executes cannot delegate back to Patchbay');
  const lease = engine
    .record(request.containerId)
    ?.attachments.findLast(
      ({ spec, phase }) =>
        spec.interface === request.ifName && (phase === 'adding' || phase === 'replugging'),
    )?.lease;
  if (!lease) throw new Fault('UnknownSandbox', `no address was claimed for ${request.ifName}`);
  return writeResult(leaseResult(lease), request.cniVersion);
}

async function route(
  { servePod, serveDelegate }: CniHandlerDeps,
  request: CniRequest,
): Promise<object | undefined> {
  const isOwn = request.config['type'] === PLUGIN_TYPE;
  if (isOwn && request.config['driver'] !== undefined) return serveDelegate(request);
  if (isOwn && servePod) return servePod(request);
  if (request.command === 'DEL') return undefined;
  throw new Fault(
    'InvalidNetwork',
    'as a delegate, Patchbay serves only configs of type "patchbay" with a "driver"',
  );
}

/** The interface and network behind a failure, where it is one attachment's. */
function subjectIn(error: unknown): { interface?: string; network?: string } {
  if (error instanceof AttachmentFault)
    return { interface: error.problem.interface, network: error.problem.network };
  return error instanceof Error ? subjectIn(error.cause) : {};
}

export function cniHandler(deps: CniHandlerDeps): CniHandler {
  const { meters, log } = deps;
  // An ADD that still waits for the API server must not be overtaken by the DEL of a runtime that gave up on it.
  const calls = new AsyncLock({ maxPending: Infinity });
  return async (request) => {
    const { command, containerId, ifName, nested } = request;
    const endTimer = nested ? undefined : meters.cniCalls.startTimer({ command });
    try {
      if (nested) return serveNested(deps, request);
      return await (containerId
        ? calls.acquire(`${containerId}:${ifName}`, () => route(deps, request))
        : route(deps, request));
    } catch (error) {
      const { reason, message: cause } = asFault(error);
      const pod = qualifiedName(sandboxOf(request).pod);
      log.warn(
        { command, pod, sandbox: containerId.slice(0, 12), ...subjectIn(error), reason, cause },
        'a CNI call failed',
      );
      meters.cniFailures.inc({ command, reason });
      throw error;
    } finally {
      endTimer?.();
    }
  };
}
