import { expect, test } from 'vitest';
import { expectConsistent } from '../../test/memory/consistency.ts';
import { entry, FakeClock, MemoryNode } from '../../test/memory/node.ts';
import { Convoy, CONVOY_MS } from './convoy.ts';

/** Each job begins at a time and takes a while. Gives the time at which each goes on. */
async function endsOf(...jobs) {
  const clock = new FakeClock();
  const convoy = new Convoy(clock);
  const after = (ms) => new Promise((resolve) => clock.after(ms, resolve));
  const ends = jobs.map(async ({ at = 0, takes, fails }) => {
    await after(at);
    await convoy
      .join(() => after(takes).then(() => fails && Promise.reject(new Error('no'))))
      .catch(() => {});
    return clock.now();
  });
  await clock.advance(60_000);
  return Promise.all(ends);
}

test('work that overlaps goes on together, and work alone at once', async () => {
  expect(await endsOf({ takes: 10 }, { at: 5, takes: 20 }, { at: 100, takes: 10 })).toEqual([25, 25, 110]);
});

test('a failure waits for nothing, and holds up nothing', async () => {
  expect(await endsOf({ takes: 5, fails: true }, { takes: 10 }, { takes: 20, fails: true })).toEqual([
    5, 20, 20,
  ]);
});

test('slow work is waited for only at its beginning', async () => {
  const ends = await endsOf({ takes: 10_000 }, { at: 100, takes: 10 }, { at: 600, takes: 10 });
  expect(ends).toEqual([10_000, CONVOY_MS, 610]);
});

test('a steady stream of work holds none for long', async () => {
  const ends = await endsOf(...Array.from({ length: 100 }, (_, at) => ({ at: 10 * at, takes: 15 })));
  expect(ends[0]).toBe(CONVOY_MS);
});

test('a link that is lost while its hot-plug waits for another is repaired', async () => {
  const node = await MemoryNode.start({ poolNeedsNoSync: true, endingWithBoot: ['macvlan'] });
  for (const id of ['slow', 'web']) await node.add(id);
  const resume = node.hold('claim');
  await node.edit('slow', [entry('blue@a')]);
  node.world.hooks.delete('claim');
  await node.edit('web', [entry('blue@a')]);
  node.world.deleteLink('/run/netns/web', node.link('web', 'a').index);
  resume();
  await node.idle();
  expectConsistent(node, ['slow', 'web']);
});
