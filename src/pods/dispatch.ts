import { dirname } from 'node:path';
import type { CniRequest } from '../cni/protocol.ts';
import { writeResult } from '../cni/result-versions.ts';
import type { CniHandler } from '../cni/server.ts';
import type { Engine } from '../engine/engine.ts';
import { AttachmentFault } from '../engine/site.ts';
import { qualifiedName } from '../model/attachment.ts';
import { asFault, Fault } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import { leaseResult } from '../model/result.ts';
import { addPod, checkPod, deletePod, type PodVerbParts, sandboxOf } from './cni-verbs.ts';
import { type DelegateParts, isDelegateCall, serveDelegate } from './delegate/verbs.ts';
import type { Meters } from './metrics.ts';
import { collectPods, podStatus } from './network-verbs.ts';

export interface DispatchParts {
  readonly delegate: DelegateParts;
  /** Absent in delegate mode. */
  readonly pods?: PodVerbParts;
  /** Where executed plugins find the shim as their IPAM plugin. */
  readonly servedFolder: string;
  readonly meters: Meters;
  readonly log: Log;
}

/**
 * A call from a plugin that the engine is executing. It must not wait for that sandbox's turn, and need not:
 * the engine claims before the plugin's ADD, and releases after its DEL.
 */
function serveNested(engine: Engine, request: CniRequest, asIpam: boolean): object | undefined {
  if (request.command !== 'ADD') return undefined;
  if (!asIpam)
    throw new Fault('InvalidNetwork', 'a plugin that Patchbay executes cannot delegate back to Patchbay');
  const lease = engine
    .record(request.containerId)
    ?.attachments.findLast(
      ({ spec, phase }) =>
        spec.interface === request.ifName && (phase === 'adding' || phase === 'unplugging'),
    )?.lease;
  if (!lease) throw new Fault('UnknownSandbox', `no address was claimed for ${request.ifName}`);
  return writeResult(leaseResult(lease), request.cniVersion);
}

/** The interface and network behind a failure, where it is one attachment's. */
function problemIn(error: unknown): { interface?: string; network?: string } {
  if (error instanceof AttachmentFault)
    return { interface: error.problem.interface, network: error.problem.network };
  return error instanceof Error ? problemIn(error.cause) : {};
}

export function cniHandler({ delegate, pods, servedFolder, meters, log }: DispatchParts): CniHandler {
  const route: CniHandler = async (request) => {
    if (request.nested)
      return serveNested(delegate.engine, request, dirname(request.program) === servedFolder);
    if (isDelegateCall(request)) return serveDelegate(delegate, request);
    if (!pods || request.config['type'] !== 'patchbay') {
      if (request.command === 'DEL') return undefined;
      throw new Fault(
        'InvalidNetwork',
        'as a delegate, Patchbay serves only configs of type "patchbay" with a "driver"',
      );
    }
    switch (request.command) {
      case 'ADD':
        return addPod(pods, request);
      case 'DEL':
        return deletePod(pods, request);
      case 'CHECK':
        return checkPod(pods, request);
      case 'GC':
        return collectPods(pods, request);
      case 'STATUS':
        return podStatus({ ...pods, log }, request);
    }
  };
  // An ADD that still waits for the API server must not be overtaken by the DEL of a runtime that gave up on it.
  const lastCalls = new Map<string, Promise<unknown>>();
  const inTurn: CniHandler = async (request) => {
    if (request.nested || !request.containerId) return route(request);
    const key = `${request.containerId}:${request.ifName}`;
    const call = Promise.allSettled([lastCalls.get(key)]).then(() => route(request));
    lastCalls.set(key, call);
    return call.finally(() => lastCalls.get(key) === call && lastCalls.delete(key));
  };
  return async (request) => {
    const [{ command }, since] = [request, performance.now()];
    try {
      return await inTurn(request);
    } catch (error) {
      const [{ reason, message: cause }, { id, pod }] = [asFault(error), sandboxOf(request)];
      const fields = {
        command,
        pod: qualifiedName(pod),
        sandbox: id.slice(0, 12),
        ...problemIn(error),
        reason,
        cause,
      };
      log.warn(fields, 'a CNI call failed');
      meters.cniFailures.inc({ command, reason });
      throw error;
    } finally {
      if (!request.nested) meters.cniCalls.observe({ command }, (performance.now() - since) / 1000);
    }
  };
}
