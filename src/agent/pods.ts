import { join } from 'node:path';
import { ConfigFolder, withdrawOwnConfig } from '../cni/config-folder.ts';
import { MultusCache } from '../cni/multus-cache.ts';
import type { PluginRunner } from '../cni/plugin-runner.ts';
import type { Engine } from '../engine/engine.ts';
import { type Nad, NADS, type Pod, PODS } from '../kube/core.ts';
import { ContainerRuntime, USUAL_RUNTIME_SOCKETS } from '../kubelet/cri.ts';
import { nodeSubject, podSubject } from '../kube/events.ts';
import { Informer } from '../kube/informer.ts';
import { type PodDevices, podDevicesAt } from '../kubelet/pod-resources.ts';
import { qualifiedName } from '../model/attachment.ts';
import { messageOf } from '../model/fault.ts';
import type { PodNetns } from '../model/pod-netns.ts';
import { VERSION } from '../model/version.ts';
import { adoptFromMultus } from '../pods/adoption/multus.ts';
import type { PodVerbParts } from '../pods/cni-verbs.ts';
import { discoverMissedPods } from '../pods/adoption/discovery.ts';
import type { AgentStatus } from '../pods/settings.ts';
import { uninstallReason } from '../kube/daemon-set.ts';
import { Networks } from '../pods/networks.ts';
import { Reporter } from '../pods/reporter.ts';
import { Resolver } from '../pods/resolver.ts';
import { Rollout } from '../pods/rollout.ts';
import { followAnnotations } from '../pods/triggers.ts';
import type { NodeHalf } from '../features/feature.ts';
import type { AgentContext } from './context.ts';

export interface Watches {
  readonly nads: Informer<Nad>;
  readonly networks: Networks;
  readonly runtime: ContainerRuntime;
  readonly podDevices: PodDevices;
  /** Absent in delegate mode, which reads no annotation. */
  readonly annotated?: { readonly pods: Informer<Pod>; readonly resolver: Resolver };
}

export function startWatches({ options, kube, settings, log, signal }: AgentContext): Watches {
  const nads = new Informer(kube, NADS, { log, signal });
  const networks = new Networks(kube, nads, options.nadConfDir);
  const runtime = new ContainerRuntime(
    options.runtimeSocket ? [options.runtimeSocket] : USUAL_RUNTIME_SOCKETS,
  );
  const podDevices = podDevicesAt(join(options.kubeletDir, 'pod-resources/kubelet.sock'));
  const watches = { nads, networks, runtime, podDevices };
  if (options.mode === 'delegate') return watches;
  const pods = new Informer(kube, PODS, { log, signal, fieldSelector: `spec.nodeName=${options.nodeName}` });

  return {
    ...watches,
    annotated: { pods, resolver: new Resolver({ pods, networks, settings, podDevices }) },
  };
}

/** Makes Pods' annotations govern the engine, and the engine's state show on the Pods. */
export function servePods(
  context: AgentContext,
  { nads, networks, runtime, annotated }: Watches,
  node: { engine: Engine; plugins: PluginRunner; podNetns: PodNetns; capabilities: readonly NodeHalf[] },
): PodVerbParts | undefined {
  const { options, events, publisher, log, signal } = context;
  const { nodeName, mode, podName } = options;
  const publish = (folder?: ConfigFolder): void => {
    const status = {
      version: VERSION,
      mode,
      pod: podName,
      primaryNetwork: folder?.primary?.name,
      problem: folder?.problem,
    };
    publisher.publish('agent', status satisfies AgentStatus);
  };
  if (!annotated) {
    publish();
    return undefined;
  }
  const multus = new MultusCache(options.multusDir);
  const shared = { ...context, ...node, ...annotated, nads, networks, multus, runtime, nodeName };
  const folder: ConfigFolder = new ConfigFolder(options.cniConfDir, {
    onRefresh: () => publish(folder),
    log,
    signal,
    onBypass: (message) =>
      events.record(nodeSubject(nodeName), { type: 'Warning', reason: 'ConfigBypassed', message }),
  });
  const rollout = new Rollout({
    ...shared,
    onFailure: ({ sandbox: { pod } }, message) =>
      events.record(podSubject(pod, pod.uid), { type: 'Warning', reason: 'LiveUpdateFailed', message }),
  });
  const reporter = new Reporter({
    ...shared,
    remarks: (record) => [...node.capabilities, rollout].flatMap((source) => source.remarks?.(record) ?? []),
  });
  followAnnotations(node.engine, shared);
  discoverMissedPods({ ...shared, folder, reporter });
  node.engine.onReconciled(
    ({ record: { key, sandbox } }) => !node.engine.record(key) && key === sandbox.id && multus.forget(key),
  );
  const inherit: PodVerbParts['inherit'] = (sandbox, primaryInterface) =>
    adoptFromMultus(shared, sandbox, primaryInterface).catch((error: unknown) =>
      log.warn(
        { pod: qualifiedName(sandbox.pod), cause: messageOf(error) },
        'only the primary network is torn down',
      ),
    );
  return { ...shared, folder, reporter, inherit };
}

/** Removes Patchbay's CNI config if no agent will follow this one. */
export async function handBackIfLast(context: AgentContext, { annotated }: Watches): Promise<void> {
  const { kube, nodes, namespace, options, log } = context;
  const pod = annotated?.pods.get({ namespace, name: options.podName ?? '' });
  const cause = await uninstallReason(kube, pod, nodes.get({ name: options.nodeName }));
  if (cause === undefined) return;
  withdrawOwnConfig(options.cniConfDir);
  log.info({ cause }, 'handed the node back to its previous CNI');
}
