import { expect, test } from 'vitest';
import { expectConsistent } from '../../test/memory/consistency.ts';
import { entry, MemoryNode } from '../../test/memory/node.ts';
import { Fault } from '../model/fault.ts';

const FULL = new Fault('AddressUnavailable', 'the pool is full');

/** A node with the Pod `web`, whose claims take 5 ms and then fail with `fault`, if there is one. */
async function withSlowClaims(fault?) {
  const node = await MemoryNode.start();
  await node.add('web');
  node.world.hooks.set('claim', async () => {
    await new Promise((resolve) => node.clock.after(5, resolve));
    if (fault) throw fault;
  });
  return node;
}

const linksMade = ({ world }) => world.trace.filter((effect) => effect === 'create link').length;

test("a hot-plug's link is made during its claim, and stays down and empty until that is through", async () => {
  const node = await withSlowClaims();
  await node.edit('web', [entry('blue@a')]);
  expect(node.link('web', 'a').addresses).toEqual([]);
  expect(node.link('web', 'a').up).toBeFalsy();
  await node.clock.advance(5);
  expectConsistent(node, ['web']);
});

test.each([
  ['a driver that needs the addresses', entry('red@a')],
  ['a chain with a further member', entry('chained@a')],
  ["a VM's interface", entry('blue@a', { guest: {} })],
])('%s waits for the claim', async (_, selection) => {
  const node = await withSlowClaims();
  await node.edit('web', [selection]);
  expect(linksMade(node)).toBe(0);
  await node.clock.advance(5);
  expect(linksMade(node)).toBe(1);
});

test('a full pool leaves no link, and its retries make none', async () => {
  const node = await withSlowClaims(FULL);
  await node.edit('web', [entry('blue@a')]);
  await node.clock.advance(60_000);
  expect([node.link('web', 'a'), node.problems('web')]).toEqual([undefined, ['a AddressUnavailable']]);
  expect(linksMade(node)).toBe(1);
  node.world.hooks.delete('claim');
  await node.clock.advance(60_000);
  expectConsistent(node, ['web']);
});

test('a Pod that had to start without its network gets no link while the claim still fails', async () => {
  const node = await withSlowClaims(new Fault('ApiUnavailable', 'no reply'));
  const added = node.add('late', [entry('blue@a')], { canFallBackToPrimary: () => true });
  await node.clock.advance(60_000);
  await added;
  expect([node.problems('late'), linksMade(node)]).toEqual([['a ApiUnavailable'], 0]);
});

test.each([
  [undefined, 'a LinkNotFound'],
  [FULL, 'a AddressUnavailable'],
])('a link that fails during the claim leaves no claim (%s)', async (fault, problem) => {
  const node = await withSlowClaims(fault);
  node.fail('create link', new Fault('LinkNotFound', 'no parent'));
  await node.edit('web', [entry('blue@a')]);
  await node.clock.advance(5);
  expect([node.problems('web'), node.world.claims.size]).toEqual([[problem], 0]);
});

test('an agent that is killed at any point of it leaves nothing behind', async () => {
  const kills = [];
  for (let count = 1; ; count++) {
    const node = await withSlowClaims();
    node.crashIn = count;
    await node.edit('web', [entry('blue@a')]);
    await node.clock.advance(5);
    if (!node.crashedAt) break;
    kills.push(node.crashedAt);
    node.crashIn = Infinity;
    node.annotations.set('web', []);
    await node.startAgent();
    expectConsistent(node, ['web'], node.crashedAt);
  }
  expect(kills.join()).toContain('after create link,before claim,after claim,before set up');
});
