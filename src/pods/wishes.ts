// What a Pod asks for, from its annotations and the cluster's settings.
import { kubeletUid, type Pod } from '../kube/core.ts';
import { parseDefaultNetworkAnnotation, parseNetworksAnnotation } from '../model/annotation.ts';
import { type PodRef, qualifiedName, type Selection } from '../model/attachment.ts';
import { Fault, faultAbout } from '../model/fault.ts';
import { MAX_ATTACHMENTS } from '../model/limits.ts';
import { DEFAULT_NETWORK_ANNOTATION, NETWORKS_ANNOTATION, READY_CONDITION } from '../model/names.ts';
import type { PodSettings } from './settings.ts';

export interface Wish {
  readonly selection: Selection;
  /** Set where the Pod may not have it. */
  readonly refusal?: Fault;
}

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

function wishOf(selection: Selection, pod: Pod, settings: PodSettings): Wish {
  const allowed = [pod.metadata.namespace, ...settings.globalNamespaces];
  if (!settings.namespaceIsolation || allowed.includes(selection.namespace)) return { selection };
  const why = `namespace isolation keeps ${qualifiedName(selection)} from this Pod`;
  const remedy = `use a network of ${[...new Set(allowed)].join(' or ')}, or add ${selection.namespace} to globalNamespaces`;
  return { selection, refusal: new Fault('NotAllowed', `${why}; ${remedy}`) };
}

/** The networks that a new Pod of this namespace gets unasked. */
export function clusterDefaults(namespace: string, settings: PodSettings): Selection[] {
  if (settings.systemNamespaces.includes(namespace)) return [];
  try {
    return [
      ...parseNetworksAnnotation(JSON.stringify(settings.defaultNetworks), settings.networksNamespace)
        .selections,
    ];
  } catch (error) {
    throw faultAbout(
      "PatchbayConfig's defaultNetworks",
      error instanceof Fault && error.cause ? error.cause : error,
    );
  }
}

/** The sandbox's default networks, then the annotation's. Throws if that does not parse. */
export function secondaryWishes(
  pod: Pod,
  settings: PodSettings,
  defaults: readonly Selection[] = [],
): { wishes: Wish[]; warnings: readonly string[] } {
  const { namespace = '', annotations } = pod.metadata;
  const own = parseNetworksAnnotation(annotations?.[NETWORKS_ANNOTATION], namespace);
  const wishes = [
    ...defaults.map((selection) => ({ selection })),
    ...own.selections.map((one) => wishOf(one, pod, settings)),
  ];
  if (wishes.length > MAX_ATTACHMENTS) {
    throw new Fault(
      'LimitExceeded',
      `${wishes.length} networks are over the limit of ${MAX_ATTACHMENTS} a Pod`,
    );
  }
  return { wishes, warnings: own.warnings };
}

export function primaryWish(pod: Pod, settings: PodSettings): Wish | undefined {
  const text = pod.metadata.annotations?.[DEFAULT_NETWORK_ANNOTATION];
  const selection = parseDefaultNetworkAnnotation(text, settings.networksNamespace);
  return selection && wishOf(selection, pod, settings);
}

/** True also where the annotation does not parse, since that must be reported. */
export function asksForNetworks({ metadata }: Pod): boolean {
  try {
    return (
      parseNetworksAnnotation(metadata.annotations?.[NETWORKS_ANNOTATION], metadata.namespace ?? '')
        .selections.length > 0
    );
  } catch {
    return true;
  }
}

export function waitsForCondition({ spec }: Pod): boolean {
  return spec.readinessGates?.some(({ conditionType }) => conditionType === READY_CONDITION) ?? false;
}
