// Where in a pool a node starts, as a share of the way through it.
import { createHash } from 'node:crypto';
import type { Node } from '../kube/core.ts';

/** The controller numbers the Nodes from 0, and reuses the numbers of those that are gone. */
export const SLOT_ANNOTATION = 'patchbay.dev/address-slot';

export function slotOf(node: Node | undefined): number | undefined {
  const text = node?.metadata.annotations?.[SLOT_ANNOTATION] ?? '';
  return /^\d{1,9}$/.test(text) ? Number(text) : undefined;
}

/** 0, 1/2, 1/4, 3/4 and so on: evenly spread for any number of nodes, and none moves when another joins. */
export function offsetOfSlot(slot: number): number {
  return slot === 0 ? 0 : ((slot % 2) + offsetOfSlot(Math.floor(slot / 2))) / 2;
}

/** For a node with no slot. Such offsets cluster, so their nodes meet sooner. */
export function offsetOfName(node: string): number {
  return createHash('sha256').update(node).digest().readUInt32BE(0) / 2 ** 32;
}
