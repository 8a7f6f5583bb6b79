import { join } from 'node:path';
import { ConfigFolder } from '../cni/config-folder.ts';
import type { PluginRunner } from '../cni/plugin-runner.ts';
import type { Engine } from '../engine/engine.ts';
import { type Nad, NADS, type Pod, PODS } from '../kube/core.ts';
import { ContainerRuntime, USUAL_RUNTIME_SOCKETS } from '../kube/cri.ts';
import { nodeSubject, podSubject } from '../kube/events.ts';
import { Informer } from '../kube/informer.ts';
import type { Interior } from '../model/interior.ts';
import type { PodVerbParts } from '../pods/cni-verbs.ts';
import { discoverMissedPods } from '../pods/discovery.ts';
import { Networks } from '../pods/networks.ts';
import { Reporter } from '../pods/reporter.ts';
import { Resolver } from '../pods/resolver.ts';
import { Rollout } from '../pods/rollout.ts';
import { followAnnotations } from '../pods/triggers.ts';
import type { AgentContext, Capability } from './capability.ts';

export interface Watches {
  readonly nads: Informer<Nad>;
  readonly networks: Networks;
  readonly runtime: ContainerRuntime;
  readonly podResourcesSocket: string;
  /** Absent in delegate mode, which reads no annotation. */
  readonly annotated?: { readonly pods: Informer<Pod>; readonly resolver: Resolver };
}

export function startWatches({ options, kube, settings, log, signal }: AgentContext): Watches {
  const nads = new Informer(kube, NADS, { log, signal });
  const networks = new Networks(kube, nads, options.nadConfDir);
  const runtime = new ContainerRuntime(
    options.runtimeSocket ? [options.runtimeSocket] : USUAL_RUNTIME_SOCKETS,
  );
  const podResourcesSocket = join(options.kubeletDir, 'pod-resources/kubelet.sock');
  const watches = { nads, networks, runtime, podResourcesSocket };
  if (options.mode === 'delegate') return watches;
  const pods = new Informer(kube, PODS, { log, signal, fieldSelector: `spec.nodeName=${options.nodeName}` });

  return {
    ...watches,
    annotated: { pods, resolver: new Resolver({ pods, networks, settings, podResourcesSocket }) },
  };
}

/** Makes Pods' annotations govern the engine, and the engine's state show on the Pods. */
export function servePods(
  context: AgentContext,
  { nads, runtime, annotated }: Watches,
  node: { engine: Engine; plugins: PluginRunner; interior: Interior; capabilities: readonly Capability[] },
): PodVerbParts | undefined {
  if (!annotated) return undefined;
  const { options, events, log, signal } = context;
  const { nodeName } = options;
  const shared = { ...context, ...node, ...annotated, nads, runtime, nodeName };
  const folder = new ConfigFolder(options.cniConfDir, {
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
  return { ...shared, folder, reporter };
}
