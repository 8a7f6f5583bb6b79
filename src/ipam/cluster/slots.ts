// A node's slot decides its offset: where in each pool it starts to allocate, as a fraction of the pool.
import { hash } from 'node:crypto';
import type { KubeClient } from '../../kube/client.ts';
import { type Node, NODES } from '../../kube/core.ts';
import type { Informer } from '../../kube/informer.ts';
import { messageOf } from '../../model/fault.ts';
import type { Log } from '../../runtime/log.ts';
import { WorkQueue } from '../../runtime/work-queue.ts';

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

/** For a node with no slot. Hashed offsets are spread less evenly, so their nodes collide sooner. */
export function offsetOfName(node: string): number {
  return hash('sha256', node, 'buffer').readUInt32BE(0) / 2 ** 32;
}

/** The Nodes that have no slot of their own, each with the lowest that is free. */
export function missingSlots(nodes: readonly Node[]): Map<Node, number> {
  const used = new Set<number>();
  const lacking: Node[] = [];
  for (const node of nodes.toSorted((a, b) => (a.metadata.name < b.metadata.name ? -1 : 1))) {
    const slot = slotOf(node);
    if (slot === undefined || used.has(slot)) lacking.push(node);
    else used.add(slot);
  }
  const slots = new Map<Node, number>();
  let next = 0;
  for (const node of lacking) {
    while (used.has(next)) next++;
    slots.set(node, next++);
  }
  return slots;
}

/** Gives each Node a slot. Two that share one for a moment only cost each other a request. */
export function assignSlots(deps: {
  kube: KubeClient;
  nodes: Informer<Node>;
  log: Log;
  signal: AbortSignal;
}): void {
  const { kube, nodes, log, signal } = deps;
  const queue = new WorkQueue({
    signal,
    onError: (_, error) => log.warn({ cause: messageOf(error) }, 'cannot number the Nodes; will retry'),
    work: async () => {
      for (const [{ metadata }, slot] of missingSlots(nodes.list())) {
        if (signal.aborted) return;
        await kube.patch(NODES, metadata, { metadata: { annotations: { [SLOT_ANNOTATION]: String(slot) } } });
      }
    },
  });
  nodes.onChange((before, after) => {
    if (after && (!before || slotOf(before) !== slotOf(after))) queue.add('all');
  });
  queue.add('all');
}
