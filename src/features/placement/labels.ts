// The label that a Node has while it has a network.
import { hash } from 'node:crypto';
import type { Nad } from '../../kube/core.ts';
import { API_VERSION } from '../../kube/resource.ts';
import { isOn } from '../../model/names.ts';

export const PLACEMENT_ANNOTATION = 'patchbay.dev/placement';
export const LABEL_PREFIX = 'network.patchbay.dev/';

/**
 * Starts the label's value on a node that has lost the network under running Pods. A kubelet that restarts fails each Pod
 * whose affinity its Node no longer meets, so the label stays. Each loss has a value of its own, which new Pods exclude.
 */
export const LOST = 'lost-';

/** Undefined for a NAD without placement. A SecondaryNetwork's NADs share one label, however many they are. */
export function labelOf({ metadata }: Nad): string | undefined {
  const { namespace, name, annotations, ownerReferences = [] } = metadata;
  if (!isOn(annotations?.[PLACEMENT_ANNOTATION])) return undefined;
  const isShared = ownerReferences.some(
    (owner) => owner.apiVersion === API_VERSION && owner.kind === 'SecondaryNetwork',
  );
  // No object's name has an underscore.
  const text = isShared ? name : `${namespace}_${name}`;
  if (text.length <= 63) return LABEL_PREFIX + text;
  return `${LABEL_PREFIX}${text.slice(0, 45)}__${hash('sha256', text).slice(0, 16)}`;
}
