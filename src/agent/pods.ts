// Starts what makes Pods' annotations govern the engine, and the engine's state show on the Pods.
import { join } from 'node:path';
import { ConfigFolder } from '../cni/config-folder.ts';
import { MultusCache } from '../cni/multus-cache.ts';
import type { CniHandler } from '../cni/server.ts';
import { isAwaitingRecord } from '../cni/spool.ts';
import type { Engine } from '../engine/engine.ts';
import type { NodeHalf } from '../features/feature.ts';
import { UnrecordedLeases } from '../ipam/host-local/unrecorded.ts';
import { type Nad, NADS, type Pod, PODS } from '../kube/core.ts';
import { nodeSubject } from '../kube/events.ts';
import { Informer } from '../kube/informer.ts';
import { ContainerRuntime, USUAL_RUNTIME_SOCKETS } from '../kubelet/cri.ts';
import { type PodDevices, podDevicesAt } from '../kubelet/pod-resources.ts';
import { withFileLock } from '../linux/file-lock.ts';
import { messageOf } from '../model/fault.ts';
import { JsonObject } from '../model/schema.ts';
import { VERSION } from '../model/version.ts';
import { Access } from '../pods/access.ts';
import { discoverMissedPods } from '../pods/adoption/discovery.ts';
import { MultusAdoption } from '../pods/adoption/multus.ts';
import { uncarriedSettings } from '../pods/adoption/node-settings.ts';
import { adoptForTeardown } from '../pods/adoption/teardown.ts';
import { takeoverObstacle } from '../pods/crio-guard.ts';
import { keepDefaultNetworksFile } from '../pods/default-networks-file.ts';
import { podVerbs } from '../pods/cni-handler.ts';
import type { NetworkVerbs } from '../pods/gc-status.ts';
import { Networks } from '../pods/networks.ts';
import { PodLookup, sandboxesOf } from '../pods/pod.ts';
import { PodAttachments } from '../pods/pod-attachments.ts';
import { resolveStart } from '../pods/pod-start.ts';
import { Reporter } from '../pods/reporter.ts';
import { networkNameOf } from '../pods/request.ts';
import { Resolver } from '../pods/resolver.ts';
import { Rollout } from '../pods/rollout/rollout.ts';
import { type AgentStatus, PodSettings } from '../pods/settings.ts';
import { followAnnotations } from '../pods/triggers.ts';
import { systemClock } from '../runtime/clock.ts';
import { hostRoot, pathUnder } from '../runtime/host-path.ts';
import type { AgentContext } from './context.ts';
import { collectionPostponer } from './v8.ts';

const OBSTACLE_RECHECK_MS = 3000;
const ClusterNetwork = PodSettings.pick({ clusterNetwork: true });

export interface Watches {
  readonly nads: Informer<Nad>;
  readonly networks: Networks;
  readonly access: Access;
  readonly runtime: ContainerRuntime;
  readonly podDevices: PodDevices;
  /** Absent in delegate mode, which reads no annotation. */
  readonly annotated?: {
    readonly pods: Informer<Pod>;
    readonly lookup: PodLookup;
    readonly resolver: Resolver;
  };
}

export function startWatches({ options, kube, settings, log, signal }: AgentContext): Watches {
  const nads = new Informer(kube, NADS, { log, signal });
  const networks = new Networks(kube, nads, settings, options.nadConfDir);
  const access = new Access(networks, settings);
  const runtime = new ContainerRuntime(
    options.runtimeSocket ? [options.runtimeSocket] : USUAL_RUNTIME_SOCKETS,
  );
  const podDevices = podDevicesAt(join(options.kubeletDir, 'pod-resources/kubelet.sock'));
  if (options.mode === 'delegate') return { nads, networks, access, runtime, podDevices };
  const pods = new Informer(kube, PODS, { log, signal, fieldSelector: `spec.nodeName=${options.nodeName}` });
  const lookup = new PodLookup(kube, pods);
  const resolver = new Resolver({ lookup, networks, access, settings, podDevices });
  return { nads, networks, access, runtime, podDevices, annotated: { pods, lookup, resolver } };
}

type Obstacle = Pick<AgentStatus, 'problem' | 'settingsToCarry'>;

/** Why the node must stay with Multus for now, if it must. */
async function obstacleOn(
  { options, settings }: AgentContext,
  runtime: ContainerRuntime,
): Promise<Obstacle | undefined> {
  const settingsToCarry = uncarriedSettings(options.cniConfDir, settings.read(JsonObject));
  if (settingsToCarry) {
    const keys = Object.keys(settingsToCarry).join(', ');
    const problem = `Multus or Whereabouts is set up here with ${keys}, which the PatchbayConfig lacks; "patchbay adopt ${options.nodeName}" carries that over`;
    return { problem, settingsToCarry };
  }
  const problem = await takeoverObstacle(options.cniConfDir, runtime);
  return problem === undefined ? undefined : { problem };
}

export function publishAgentStatus(
  { options, publisher }: AgentContext,
  folder?: ConfigFolder,
  obstacle?: Obstacle,
): void {
  const status: AgentStatus = {
    version: VERSION,
    mode: options.mode,
    pod: options.podName,
    primaryNetwork: folder?.primary?.name,
    problem: folder?.problem,
    ...obstacle,
  };
  publisher.publish('agent', status);
}

interface Running {
  readonly engine: Engine;
  readonly networkVerbs: NetworkVerbs;
  readonly halves: readonly NodeHalf[];
}

/** Undefined in delegate mode. */
export function startPods(
  context: AgentContext,
  { nads, networks, runtime, annotated }: Watches,
  { engine, networkVerbs, halves }: Running,
): { serve: CniHandler; takeOver: () => Promise<void> } | undefined {
  if (!annotated) return undefined;
  const { pods, lookup, resolver } = annotated;
  const { options, namespace, kube, settings, events, podNetns, idleGate, log, signal } = context;
  const { nodeName } = options;
  const folder: ConfigFolder = new ConfigFolder(options.cniConfDir, {
    chosen: () => settings.read(ClusterNetwork).clusterNetwork,
    onRefresh: () => publishAgentStatus(context, folder),
    onBypass: (message) =>
      events.record(nodeSubject(nodeName), { type: 'Warning', reason: 'ConfigBypassed', message }),
    log,
    signal,
  });
  const rollout = new Rollout({
    engine,
    kube,
    nads,
    networks,
    namespace,
    nodeName,
    events,
    clock: systemClock,
    log,
    signal,
  });
  const reporter = new Reporter({
    kube,
    pods,
    idleGate,
    events,
    records: new PodAttachments({ kube, pods, nodeName, log, signal }),
    observed: (pod) => resolver.observed(pod),
    hasSandbox: (pod) => sandboxesOf(engine, pod).length > 0,
    conditionDetails: (outcome) => [
      ...halves.flatMap((half) => half.conditionDetails?.(outcome.record) ?? []),
      ...rollout.conditionDetails(outcome),
    ],
    log,
    signal,
  });
  engine.onReconciled((outcome) => reporter.report(outcome));
  for (const { claims } of halves) claims?.onRefusal((pod, fault) => reporter.startFailed(pod, fault));
  followAnnotations(engine, { pods, nads, resolver, onEdit: collectionPostponer(idleGate) });
  const multus = new MultusAdoption(engine, networks, new MultusCache(options.multusDir));
  keepDefaultNetworksFile(options.stateDir, settings, log);
  const isAwaiting = (id: string): boolean => isAwaitingRecord(options.runDir, id);
  const root = hostRoot();
  const unrecorded = new UnrecordedLeases({
    locate: (path) => pathUnder(root, path),
    withLock: withFileLock,
  });
  const serve = podVerbs({
    engine,
    isAwaitingRecord: isAwaiting,
    networkVerbs,
    resolveStart: (request) => resolveStart({ settings, lookup, resolver, folder }, request),
    onStarted: (record) => reporter.publishDevices(record),
    onStartFailed: (pod, fault) => reporter.startFailed(pod, fault),
    async adoptForTeardown(request) {
      await adoptForTeardown({ engine, multus, folder, log }, request);
      if (engine.recordsOf(request.containerId).length === 0)
        await unrecorded.release(request.containerId, networkNameOf(request));
    },
  });
  const takeOver = async (): Promise<void> => {
    const obstacle = await obstacleOn(context, runtime).catch((error: unknown) => ({
      problem: messageOf(error),
    }));
    if (obstacle !== undefined) {
      publishAgentStatus(context, folder, obstacle);
      setTimeout(() => void takeOver(), OBSTACLE_RECHECK_MS).unref();
      return;
    }
    folder.serve();
    settings.onChange(() => folder.refresh());
    discoverMissedPods({
      engine,
      isAwaitingRecord: isAwaiting,
      multus,
      resolver,
      pods,
      nads,
      settings,
      runtime,
      podNetns,
      folder,
      reporter,
      events,
      log,
      signal,
    });
  };
  return { serve, takeOver };
}
