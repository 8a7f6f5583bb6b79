// The state of each node's agent, from its Pod and its PatchbayNode.
import * as z from 'zod';
import { SriovStatus } from '../../features/sriov/status.ts';
import type { KubeClient } from '../../kube/client.ts';
import { type Node, type Pod, PODS } from '../../kube/core.ts';
import { PATCHBAY_NODES } from '../../kinds/patchbay-node.ts';
import { Metadata, type Resource } from '../../kube/resource.ts';
import { OverlayStatus } from '../../features/overlay/membership.ts';
import { PodsStatus } from '../../pods/settings.ts';
import { NodeStatus } from '../../features/system-network/report.ts';
import { listAll } from './lookup.ts';

const Status = z.object({
  ...PodsStatus.shape,
  ...NodeStatus.shape,
  ...SriovStatus.shape,
  overlay: OverlayStatus.optional(),
});
const Published = z.object({ metadata: Metadata, status: Status.catch({}) });
export type Published = Readonly<z.infer<typeof Published>>;
export const PUBLISHED: Resource<Published> = { ...PATCHBAY_NODES, schema: Published };

export const AGENT_SELECTOR = 'app.kubernetes.io/name=patchbay-agent';

/** `Process` is an agent outside a Pod, of which only its last published status is known. */
export type AgentState = 'Ready' | 'NotReady' | 'Absent' | 'Process';

export function isReady({ status }: Pod | Node): boolean {
  return status?.conditions?.some(({ type, status: value }) => type === 'Ready' && value === 'True') ?? false;
}

export function agentPods(kube: KubeClient, node?: string): Promise<Pod[]> {
  return listAll(kube, PODS, {
    labelSelector: AGENT_SELECTOR,
    fieldSelector: node && `spec.nodeName=${node}`,
  });
}

export function agentStateOf(
  node: string,
  pods: readonly Pod[],
  published: Published | undefined,
): AgentState {
  const own = pods.filter(({ spec }) => spec.nodeName === node);
  const agent = published?.status.agent;
  if (agent && !agent.pod) return 'Process';
  if (own.length === 0) return 'Absent';
  return own.some((pod) => isReady(pod) && !pod.metadata.deletionTimestamp) ? 'Ready' : 'NotReady';
}

export function named<T extends { metadata: Metadata }>(objects: readonly T[]): Map<string, T> {
  return new Map(objects.map((object) => [object.metadata.name, object]));
}
