// Finds a sandbox's Pod, and reads what any part of the agent needs to know of it.
import type { KubeClient } from '../kube/client.ts';
import { kubeletUid, type Pod, PODS } from '../kube/core.ts';
import type { Informer } from '../kube/informer.ts';
import { parseNetworksAnnotation, type Selections } from '../model/annotation.ts';
import type { PodRef } from '../model/attachment.ts';
import { Fault } from '../model/fault.ts';
import { memoized } from '../model/memo.ts';
import { NETWORKS_ANNOTATION, READY_CONDITION } from '../model/names.ts';
import type { Sandboxes, SandboxRecord } from '../model/record.ts';

export function podRefOf(pod: Pod): PodRef {
  const { name, namespace = '', ownerReferences } = pod.metadata;
  const owner = ownerReferences?.find(({ controller }) => controller);
  const controller = owner && {
    apiVersion: owner.apiVersion,
    kind: owner.kind,
    name: owner.name,
    uid: owner.uid,
  };
  return { namespace, name, uid: kubeletUid(pod), controller };
}

/** The annotation that was read last. A Pod's versions, and a workload's Pods, come one after another with the same. */
let last: { readonly text?: string; readonly namespace: string; readonly read: Selections } | undefined;

/** Throws if the annotation does not parse. */
export const selectionsOf = memoized(({ metadata: { annotations, namespace = '' } }: Pod): Selections => {
  const text = annotations?.[NETWORKS_ANNOTATION];
  if (last?.namespace !== namespace || last.text !== text)
    last = { text, namespace, read: parseNetworksAnnotation(text, namespace) };
  return last.read;
});

/** True also where the annotation does not parse, since that must be reported. */
export function asksForNetworks(pod: Pod): boolean {
  try {
    return selectionsOf(pod).selections.length > 0;
  } catch {
    return true;
  }
}

/** True also where only a claim may ask for one. */
export function mayAskForNetworks(pod: Pod): boolean {
  return asksForNetworks(pod) || pod.spec.resourceClaims !== undefined;
}

export function waitsForCondition({ spec }: Pod): boolean {
  return spec.readinessGates?.some(({ conditionType }) => conditionType === READY_CONDITION) ?? false;
}

/** Whether the Pod's annotation governs this record. */
export function followsAnnotation({ origin, deleted }: SandboxRecord): boolean {
  return origin !== 'delegate' && !deleted;
}

export function sandboxesOf(sandboxes: Sandboxes, pod: Pod): SandboxRecord[] {
  return sandboxes.recordsOfPod(kubeletUid(pod)).filter(followsAnnotation);
}

function isSamePod(pod: Pod, ref: PodRef): boolean {
  return ref.uid === '' || kubeletUid(pod) === ref.uid;
}

/** Always gives the Pod of this very UID, never a later one of its name. */
export class PodLookup {
  readonly #kube: KubeClient;
  readonly #pods: Informer<Pod>;
  readonly #fetched = new WeakMap<PodRef, Pod>();

  constructor(kube: KubeClient, pods: Informer<Pod>) {
    this.#kube = kube;
    this.#pods = pods;
  }

  get loaded(): boolean {
    return this.#pods.loaded;
  }

  /** From the watch's copy alone. */
  cached(ref: PodRef): Pod | undefined {
    const pod = this.#pods.get(ref);
    return pod && isSamePod(pod, ref) ? pod : undefined;
  }

  /** Asks the API server where the watch is behind. Such a Pod is kept for `starting`, under the reference that is returned. */
  async identify(given: PodRef): Promise<{ pod: Pod; ref: PodRef }> {
    const cached = this.cached(given);
    const pod = cached ?? (await this.#kube.get(PODS, given));
    if (!pod) throw new Fault('PodNotFound', 'the API server has no such Pod');
    if (!isSamePod(pod, given))
      throw new Fault('PodNotFound', 'the Pod has been replaced by another of its name');
    const ref = podRefOf(pod);
    if (!cached) this.#fetched.set(ref, pod);
    return { pod, ref };
  }

  /** For a sandbox's start. Throws if the Pod has been deleted since it was identified. */
  starting(ref: PodRef): Pod {
    const pod = this.cached(ref) ?? this.#fetched.get(ref);
    if (!pod) throw new Fault('PodNotFound', 'the API server has no such Pod');
    return pod;
  }
}
