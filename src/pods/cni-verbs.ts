// ADD, DEL and CHECK from the container runtime, for a whole Pod.
import { setTimeout as sleep } from 'node:timers/promises';
import type { ConfigFolder } from '../cni/config-folder.ts';
import type { PluginRunner } from '../cni/plugin-runner.ts';
import type { CniRequest } from '../cni/protocol.ts';
import { readResult, writeResult } from '../cni/result-versions.ts';
import type { Engine } from '../engine/engine.ts';
import { describeProblem } from '../engine/site.ts';
import type { KubeClient } from '../kube/client.ts';
import { kubeletUid, type Pod, PODS } from '../kube/core.ts';
import type { Settings } from '../kinds/patchbay-config.ts';
import {
  type AttachmentSpec,
  type NetworkConfig,
  type PodRef,
  qualifiedName,
  type Sandbox,
} from '../model/attachment.ts';
import { asFault, Fault, faultAbout } from '../model/fault.ts';
import type { PluginCall } from '../model/plugins.ts';
import { JsonObject } from '../model/schema.ts';
import { PodSettings } from './settings.ts';
import { fileNetwork } from './networks.ts';
import type { Reporter } from './reporter.ts';
import type { Resolver } from './resolver.ts';
import { clusterDefaults, podRefOf } from './wishes.ts';

export interface PodVerbParts {
  readonly engine: Engine;
  readonly kube: KubeClient;
  readonly settings: Settings;
  readonly resolver: Resolver;
  readonly reporter: Reporter;
  readonly folder: ConfigFolder;
  readonly plugins: PluginRunner;
  /** Makes a record for a sandbox that Multus set up, if it did. */
  readonly inherit: (sandbox: Sandbox, primaryInterface: string) => Promise<unknown>;
}

const SETTINGS_WAIT_MS = 3000;

export function sandboxOf({ containerId, netns, args, pluginFolders }: CniRequest): Sandbox {
  const arg = (name: string): string => args.find(([key]) => key === name)?.[1] ?? '';
  const pod = { namespace: arg('K8S_POD_NAMESPACE'), name: arg('K8S_POD_NAME'), uid: arg('K8S_POD_UID') };
  return { id: containerId, netns, args, pod, pluginFolders };
}

export function runtimeConfigOf({ config }: CniRequest): JsonObject {
  return JsonObject.safeParse(config['runtimeConfig']).data ?? {};
}

export function primarySpec(config: NetworkConfig, name: string): AttachmentSpec {
  return { interface: name, selection: { namespace: '', name: config.name }, network: fileNetwork(config) };
}

export function noPrimaryNetwork(): Fault {
  return new Fault('NoPrimaryNetwork', "this node's CNI config folder has no primary network; install one");
}

async function findPod({ kube, resolver }: PodVerbParts, ref: PodRef): Promise<Pod> {
  const pod = resolver.podOf(ref) ?? (await kube.get(PODS, ref));
  if (pod && (ref.uid === '' || kubeletUid(pod) === ref.uid)) return pod;
  throw new Fault(
    'PodNotFound',
    pod ? 'the Pod has been replaced by another of its name' : 'the API server has no such Pod',
  );
}

interface Resolved {
  readonly sandbox: Sandbox;
  /** Set where an annotation replaces the node's primary network. */
  readonly primary?: AttachmentSpec;
  readonly secondary: readonly AttachmentSpec[];
}

/** Whether the Pod may start on its primary network alone, and get the others once this fault is over. */
function mayStartDespite({ settings }: PodVerbParts, pod: PodRef, { reason }: Fault): boolean {
  // The kubelet gives a static Pod a hash for a UID, and may start it before its mirror exists.
  if (reason === 'PodNotFound') return /^[0-9a-f]{32}$/.test(pod.uid);
  return (
    reason === 'ApiUnavailable' && settings.read(PodSettings).primaryOnlyNamespaces.includes(pod.namespace)
  );
}

async function resolve(parts: PodVerbParts, request: CniRequest): Promise<Resolved> {
  const { settings, resolver } = parts;
  let sandbox = sandboxOf(request);
  // A container that is no Pod has no annotation to read.
  if (!sandbox.pod.name) return { sandbox, secondary: [] };
  if (!settings.known)
    await Promise.race([settings.whenLoaded(), sleep(SETTINGS_WAIT_MS, undefined, { ref: false })]);
  sandbox = {
    ...sandbox,
    defaultNetworks: clusterDefaults(sandbox.pod.namespace, settings.read(PodSettings)),
  };
  try {
    if (!settings.known)
      throw new Fault('ApiUnavailable', 'the agent has not yet been able to read the PatchbayConfig');
    const pod = await findPod(parts, sandbox.pod);
    sandbox = { ...sandbox, pod: podRefOf(pod) };
    return { sandbox, ...(await resolver.atStart(pod, sandbox, request.ifName)) };
  } catch (error) {
    if (mayStartDespite(parts, sandbox.pod, asFault(error))) return { sandbox, secondary: [] };
    throw error;
  }
}

export async function addPod(parts: PodVerbParts, request: CniRequest): Promise<object> {
  const { engine, folder, reporter } = parts;
  const { pod, id } = sandboxOf(request);
  try {
    const { sandbox, primary: replacement, secondary } = await resolve(parts, request);
    const primary = replacement ?? (folder.primary && primarySpec(folder.primary, request.ifName));
    if (!primary) throw noPrimaryNetwork();
    if (secondary.some((spec) => spec.interface === request.ifName)) {
      throw new Fault('NotAllowed', `the interface ${request.ifName} is the Pod's own; choose another name`);
    }
    const specs = [{ ...primary, runtimeConfig: runtimeConfigOf(request) }, ...secondary];
    const result = await engine.add({ key: id, origin: 'added', sandbox }, specs, (fault) =>
      mayStartDespite(parts, pod, fault),
    );
    return writeResult(result, request.cniVersion);
  } catch (error) {
    reporter.startFailed(pod, asFault(error));
    throw faultAbout(qualifiedName(pod) || id, error);
  }
}

/** The calls that the runtime would have made itself, for a primary network that Patchbay has no record of. */
function directCalls({ folder }: PodVerbParts, request: CniRequest): PluginCall[] {
  if (!folder.lastPrimary) throw noPrimaryNetwork();
  const spec = primarySpec(folder.lastPrimary, request.ifName);
  const attachment = { ...spec, sandbox: sandboxOf(request), runtimeConfig: runtimeConfigOf(request) };
  const prevResult = request.config['prevResult'] ? readResult(request.config['prevResult']) : undefined;
  return folder.lastPrimary.plugins.map((plugin) => ({
    attachment,
    plugin,
    netns: request.netns,
    prevResult,
  }));
}

/** A secondary network's failure is the agent's to retry. The primary's goes to the runtime, as without Patchbay. */
export async function deletePod(parts: PodVerbParts, request: CniRequest): Promise<undefined> {
  const { engine, plugins } = parts;
  if (!engine.record(request.containerId)) await parts.inherit(sandboxOf(request), request.ifName);
  const origin = engine.record(request.containerId)?.origin;
  const owed = await engine.delete(request.containerId, request.pluginFolders);
  const own = owed.find(
    (problem) => problem.interface === request.ifName && problem.fault.reason === 'PluginFailed',
  );
  if (own) throw new Fault(own.fault.reason, describeProblem(own));
  if (origin !== 'added')
    for (const call of directCalls(parts, request).toReversed()) await plugins.del(call);
}

export async function checkPod(parts: PodVerbParts, request: CniRequest): Promise<undefined> {
  const origin = parts.engine.record(request.containerId)?.origin;
  if (origin !== 'added') for (const call of directCalls(parts, request)) await parts.plugins.check(call);
  if (origin !== undefined) await parts.engine.verify(request.containerId);
}
