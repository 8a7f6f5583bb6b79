import type { KubeClient } from '../kube/client.ts';
import { type Node, NODES } from '../kube/core.ts';
import type { Informer } from '../kube/informer.ts';
import { messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import { SLOT_ANNOTATION, slotOf } from './offsets.ts';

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
export function assignSlots(parts: {
  kube: KubeClient;
  nodes: Informer<Node>;
  log: Log;
  signal: AbortSignal;
}): void {
  const { kube, nodes, log, signal } = parts;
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
