import { expect, test } from 'vitest';
import { entry, MemoryNode, pool } from '../../test/memory/node.ts';

/** Serves members of its own type by writing their `value` on the link, and notes how it finds the link. */
function marker(world, effect, at) {
  const linkOf = ({ attachment, link }) => world.link(attachment.sandbox.netns, link?.index);
  return {
    name: at,
    at,
    accepts: ({ type }) => type === at,
    apply: (job) =>
      effect(`apply ${at}`, () => {
        if (job.plugin.value === 'bad') throw new Error('refused');
        const link = linkOf(job);
        link[at] = job.plugin.value;
        world.trace.push(
          `${at} finds ${link.up ? 'up' : 'down'} ${link.addresses.length} ${job.state?.value}`,
        );
        return { state: { value: job.plugin.value } };
      }),
    check: async (job) =>
      linkOf(job)[at] === job.state.value ? { kind: 'healthy' } : { kind: 'broken', why: 'unmarked' },
    remove: (job) => effect(`remove ${at}`, () => delete linkOf(job)?.[at]),
  };
}

const PLACEMENTS = ['last', 'after-addresses', 'before-addresses', 'before-up'];
const chain = (values) => ({
  plugins: [
    { type: 'macvlan', ipam: pool('10.1.0.') },
    ...Object.entries(values).map(([type, value]) => ({ type, value })),
  ],
});

async function nodeWith(values) {
  const node = await MemoryNode.start({
    steps: (world, effect) => PLACEMENTS.map((at) => marker(world, effect, at)),
  });
  node.configs.set('marked', chain(values));
  await node.add('web', [entry('marked@a')]);
  const change = (next) => {
    node.configs.set('marked', chain(next));
    return node.engine.liveUpdate('web', 'ns/marked');
  };
  return Object.assign(node, {
    change,
    take: (pattern) => node.world.trace.splice(0).filter((line) => pattern.test(line)),
  });
}

const IN_ORDER = [
  'before-up finds down 0 undefined',
  'before-addresses finds up 0 undefined',
  'after-addresses finds up 1 undefined',
  'last finds up 1 undefined',
];

test('steps are applied at their places, again after a repair, and removed in reverse before the link', async () => {
  const node = await nodeWith(Object.fromEntries(PLACEMENTS.map((at) => [at, 1])));
  expect(node.take(/finds/)).toEqual(IN_ORDER);
  await node.loseLink('web', 'a');
  expect(node.take(/finds/)).toEqual(IN_ORDER);
  await node.edit('web', []);
  expect(node.take(/^remove|delete/)).toEqual([...PLACEMENTS.map((at) => `remove ${at}`), 'delete link']);
});

test('a step that fails before the link is up keeps it from ever coming up', async () => {
  const node = await nodeWith({});
  node.configs.set('closed', chain({ 'before-up': 'bad', last: 1 }));
  node.take(/./);
  await node.edit('web', [entry('marked@a'), entry('closed@b')]);
  expect([node.take(/link|up|last/), node.link('web', 'b')]).toEqual([
    ['create link', 'remove before-up', 'delete link'],
    undefined,
  ]);
});

test('a step that its check finds broken is applied again, on the same link', async () => {
  const node = await nodeWith({ 'after-addresses': 1, last: 2 });
  const link = node.link('web', 'a');
  delete link.last;
  node.take(/./);
  node.engine.checkLinks('web');
  await node.idle();
  expect([node.take(/finds|link/), link.last]).toEqual([['last finds up 1 2'], 2]);
  expect(node.events.at(-1)).toBe('RepairedInterface: Repair a from ns/marked: unmarked');
});

test('steps are changed, added and dropped in place, and a failure puts all of them back', async () => {
  const node = await nodeWith({ 'before-up': 1, 'after-addresses': 1 });
  const link = node.link('web', 'a');
  const marks = () => [node.link('web', 'a') === link, ...PLACEMENTS.map((at) => link[at])];
  expect(await node.change({ 'before-up': 2, 'before-addresses': 2, last: 'bad' })).toMatchObject({
    interface: 'a',
  });
  expect(marks()).toEqual([true, undefined, 1, undefined, 1]);
  expect(await node.change({ 'before-up': 2, last: 2 })).toBeUndefined();
  expect(marks()).toEqual([true, 2, undefined, undefined, 2]);
});
