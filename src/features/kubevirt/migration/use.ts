// Whether KubeVirt migrates over the network that the settings name, and whose its setting is. Pure.
import type { Node } from '../../../kube/core.ts';
import { quote } from '../../../model/text.ts';
import type { KubeVirt } from '../kinds.ts';
import { KEY_ANNOTATION, type LiveMigration } from './settings.ts';

/** On the KubeVirt object while Patchbay has set its network: the value to put back, or nothing. */
export const FORMER_ANNOTATION = 'patchbay.dev/former-migration-network';
/** Beside it: the value that Patchbay set. */
export const SET_ANNOTATION = 'patchbay.dev/set-migration-network';
const NAD_PREFIX = 'patchbay-';

/** virt-handler reads its address only at startup. Each network has its own NAD name, so that a switch restarts it. */
export const nadNameOf = (network: string): string => NAD_PREFIX + network;
export const networkIn = ({ spec }: KubeVirt): string | undefined => spec?.configuration?.migrations?.network;

/** KubeVirt honours only its first object. */
export function activeInstall(installs: readonly KubeVirt[]): KubeVirt | undefined {
  const age = ({ metadata }: KubeVirt): string => metadata.creationTimestamp ?? '';
  return installs.toSorted((a, b) => age(a).localeCompare(age(b)))[0];
}

/** What `migrations.network` would be without Patchbay. Empty for unset. */
export function othersNetwork(install: KubeVirt): string {
  const current = networkIn(install) ?? '';
  const { [FORMER_ANNOTATION]: former, [SET_ANNOTATION]: set } = install.metadata.annotations ?? {};
  // Release 0.1.0 did not record what it set.
  const isOwn = set === undefined ? current.startsWith(NAD_PREFIX) : current === set;
  return former !== undefined && isOwn ? former : current;
}

/** Why Patchbay must leave `migrations.network` alone, or undefined if it may set it. */
export function whyHandsOff(install: KubeVirt, { configureKubeVirt }: LiveMigration): string | undefined {
  if (configureKubeVirt !== undefined)
    return configureKubeVirt ? undefined : 'liveMigration.configureKubeVirt is false';
  const others = othersNetwork(install);
  if (others) return `someone else set its migrations.network to ${quote(others)}`;
  // An operator that owns the object would undo the edit, and each change restarts every virt-handler.
  const owner = install.metadata.ownerReferences?.find(({ controller }) => controller);
  return owner && `the ${owner.kind} ${quote(owner.name)} owns it`;
}

/** The nodes on which Patchbay wrote a custom key, by whether the key still has a system network's interface. */
export function annotatedNodes(nodes: readonly Node[], key: string): { kept: Node[]; lost: Node[] } {
  const written = nodes.filter(({ metadata }) => metadata.annotations?.[KEY_ANNOTATION] === key);
  const isKept = ({ metadata }: Node): boolean => metadata.annotations?.[key]?.startsWith('sys-') ?? false;
  return { kept: written.filter(isKept), lost: written.filter((node) => !isKept(node)) };
}
