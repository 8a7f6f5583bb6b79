import { type Attachment, ownerHash } from '../model/attachment.ts';
import { attribute, joined } from './codec.ts';
import { createLink, getLink, type KernelLink, linkPayload } from './links.ts';
import type { Namespace } from './namespace.ts';
import { poll } from '../runtime/poll.ts';

const VETH_INFO_PEER = 1;
const RUNNING_WITHIN_MS = 2000;

export interface NewVeth {
  /** The outer end's name. */
  readonly name: string;
  /** The bridge that the outer end joins. */
  readonly master?: number;
  /** Of both ends. */
  readonly mtu?: number;
  readonly peer: { readonly namespace: Namespace; readonly name: string; readonly mac?: string };
}

/** The name of an attachment's outer end, by which it is found again with no record. */
export function hostVethName(attachment: Attachment): string {
  return `veth${ownerHash(attachment, 11)}`;
}

/**
 * Makes both ends in their places with one request. The outer end is up. The peer is down, so nothing passes
 * until the caller has set up the port and raises it. Deleting either end deletes both.
 */
export function createVeth(
  outer: Namespace,
  { name, master, mtu, peer }: NewVeth,
): { outer: KernelLink; peer: KernelLink } {
  const inner = linkPayload(0, { name: peer.name, mac: peer.mac, mtu }, peer.namespace);
  const data = [attribute.bytes(VETH_INFO_PEER, joined(inner))];
  createLink(outer, { kind: 'veth', name, master, mtu, up: true, data });
  return { outer: getLink(outer, name), peer: getLink(peer.namespace, peer.name) };
}

/**
 * The link once it passes packets, or as it is after two seconds. The kernel acts on a new carrier from a work
 * queue, up to a second later, and drops packets meanwhile. Recent kernels do so at once when the link is read.
 */
export async function whenRunning(namespace: Namespace, index: number): Promise<KernelLink> {
  const ready = (): KernelLink | undefined => {
    const link = getLink(namespace, index);
    return link.running || !link.carrier ? link : undefined;
  };
  return (await poll(RUNNING_WITHIN_MS, ready, 5)) ?? getLink(namespace, index);
}
