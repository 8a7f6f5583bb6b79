// What a launcher Pod's annotation means. KubeVirt rewrites it for a Multus that reads only which interfaces it lists. Pure.
import { type AttachmentSpec, type Guest, qualifiedName, type Selection } from '../../../model/attachment.ts';
import type { Revised } from '../../../model/desired-state.ts';
import { sameNetwork } from '../../../model/interface-names.ts';
import { podInterfaceOf } from './names.ts';
import type { Instance } from './objects.ts';

export interface Launcher {
  /** Absent once it is deleted. */
  readonly instance?: Instance;
  /** The kind that keeps its addresses. */
  readonly kind: string;
  readonly node: string;
}

function interfaceNamed(instance: Instance | undefined, name: string | undefined) {
  return instance?.spec?.domain?.devices?.interfaces?.find((one) => one.name === name);
}

function guestOf({ instance, kind, node }: Launcher, name: string | undefined): Guest | undefined {
  if (!instance || name === undefined) return undefined;
  const { nodeName, migrationState } = instance.status ?? {};
  // An instance that is being received from another namespace or cluster has no node yet.
  const elsewhere = nodeName ? nodeName !== node : migrationState !== undefined;
  return { kind, name: instance.metadata.name, interface: name, ...(elsewhere && { elsewhere }) };
}

/** Undefined for a link that the Pod itself uses, such as a sidecar's. */
function secondaryGuest(launcher: Launcher, podInterface: string | undefined): Guest | undefined {
  const network = launcher.instance?.spec?.networks
    ?.filter(({ multus }) => multus && !multus.default)
    .find(({ name }, at) => podInterface === podInterfaceOf(name) || podInterface === `net${at + 1}`);
  return guestOf(launcher, network?.name);
}

/** With masquerade or passt, the Pod's own stack has the address and carries the guest's traffic. */
export function revisePrimary(selection: Selection, launcher: Launcher): Selection {
  const network = launcher.instance?.spec?.networks?.find(({ multus }) => multus?.default);
  const isBridged = interfaceNamed(launcher.instance, network?.name)?.bridge !== undefined;
  return isBridged ? { ...selection, guest: guestOf(launcher, network?.name) } : selection;
}

/** `present` are the Pod's secondary attachments. Those of the guest come and go, but never change. */
export function reviseSecondary(
  asked: readonly Selection[],
  present: readonly AttachmentSpec[],
  launcher: Launcher,
): Revised {
  const guests = present.flatMap(({ selection, interface: name, device }) => {
    const guest = selection.guest ?? secondaryGuest(launcher, selection.interface);
    return guest ? [{ selection: { ...selection, interface: name, guest }, device }] : [];
  });
  const warnings: string[] = [];
  const selections = asked.map((selection) => {
    const attached = guests.find((one) => one.selection.interface === selection.interface)?.selection;
    if (!attached) return { ...selection, guest: secondaryGuest(launcher, selection.interface) };
    if (!sameNetwork(attached, selection))
      warnings.push(
        `${attached.interface} stays on ${qualifiedName(attached)}; a migration or a restart of the VM moves it to ${qualifiedName(selection)}`,
      );
    return attached;
  });
  // The first rewrite leaves out each SR-IOV interface, since the instance's status does not list it yet.
  const omitted = guests.filter(({ selection, device }) => {
    if (!device || asked.some((one) => one.interface === selection.interface)) return false;
    const wanted = interfaceNamed(launcher.instance, selection.guest.interface);
    return !launcher.instance || (wanted !== undefined && wanted.state !== 'absent');
  });
  return { selections: [...selections, ...omitted.map(({ selection }) => selection)], warnings };
}
