import { MemoryNode } from './node.ts';

export async function nodeWith(selections, options) {
  const node = await MemoryNode.start(options);
  await node.add('web', selections);
  return node;
}

export const count = (node, effect) => node.world.trace.filter((name) => name === effect).length;
export const eventsOf = (node, reason) => node.events.filter((line) => line.startsWith(reason));

export async function isDone(node, work) {
  let done = false;
  void work.then(() => (done = true));
  await node.idle();
  return done;
}
