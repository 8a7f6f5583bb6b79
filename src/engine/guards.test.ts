import { expect, test } from 'vitest';
import { entry, MemoryNode } from '../../test/memory/node.ts';
import { Fault } from '../model/fault.ts';

function refuse() {
  throw new Fault('InvalidNetwork', 'a later release refuses this');
}

test.for([{ admit: refuse }, { admitAddresses: async () => refuse() }])(
  'an interface that a stricter agent would refuse stays and is repaired, and no new one is made: case %#',
  async (guard) => {
    const node = await MemoryNode.start();
    await node.add('old', [entry('blue@a')]);
    const { index, addresses } = node.link('old', 'a');
    node.guards = [guard];
    await node.startAgent();
    expect([node.link('old', 'a').index, node.problems('old')]).toEqual([index, []]);
    await node.loseLink('old', 'a');
    expect(node.link('old', 'a').addresses).toEqual(addresses);

    await node.edit('old', [entry('blue@a', { mac: '02:00:00:00:00:01' }), entry('blue@b')]);
    expect(node.problems('old')).toEqual(['a InvalidNetwork', 'b InvalidNetwork']);
    expect([node.link('old', 'a').addresses, node.link('old', 'b')]).toEqual([addresses, undefined]);
    await expect(node.add('new', [entry('blue@a')])).rejects.toThrow('a (ns/blue): a later release');
    expect([...node.world.claims.keys()]).toEqual(addresses);
  },
);
