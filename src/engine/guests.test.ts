import { expect, test } from 'vitest';
import { entry, MemoryNode, pool } from '../../test/memory/node.ts';
import { executedProviders } from '../cni/executed/providers.ts';

const guest = { kind: 'VirtualMachine', name: 'vm', interface: 'nic' };
const leaseOf = (node, id) => node.engine.record(id).attachments[1].lease;

test("a live update leaves a guest's link as it is, and the attachment outdated", async () => {
  const node = await MemoryNode.start();
  await node.add('vm', [entry('red@a', { guest }), entry('red@b')]);
  const before = structuredClone(node.link('vm', 'a'));
  node.configs.set('red', { type: 'bridge', mtu: 1400, ipam: pool('10.9.0.') });
  expect(await node.engine.liveUpdate('vm', 'ns/red')).toBeUndefined();
  expect([node.link('vm', 'a'), node.link('vm', 'b').mtu]).toEqual([before, 1400]);
  expect(node.outcomes.get('vm').outdated).toMatchObject([{ interface: 'a', hasGuest: true }]);
});

test.for(['red', 'leased'])('the lease of a guest that runs elsewhere is quiet, on %s', async (network) => {
  const node = await MemoryNode.start();
  await node.add('source', [entry(`${network}@a`, { guest })]);
  await node.add('target', [entry(`${network}@a`, { guest: { ...guest, elsewhere: true } })]);
  expect([leaseOf(node, 'source').quiet, leaseOf(node, 'target').quiet]).toEqual([undefined, true]);
});

test("an attachment that turns out to be a guest's keeps its link, and gains the guest's claims and steps", async () => {
  const applied = [];
  const step = {
    name: 'for-guests',
    at: 'before-link',
    applies: ({ selection }) => selection.guest !== undefined,
    apply: async ({ attachment }) => (applied.push(attachment.interface), {}),
    remove: async () => {},
  };
  const node = await MemoryNode.start({ steps: () => [step] });
  await node.add('vm', [entry('red@a')]);
  const before = structuredClone(node.link('vm', 'a'));
  node.world.trace.length = 0;
  await node.edit('vm', [entry('red@a', { guest })]);
  expect([node.link('vm', 'a'), applied]).toEqual([before, []]);
  expect(node.world.trace).toContain('restore');

  await node.startAgent();
  expect(node.engine.record('vm').attachments[1].spec.selection.guest).toEqual(guest);
  await node.loseLink('vm', 'a');
  expect(applied).toEqual(['a']);
});

test.for([
  ['removed', []],
  ['moved to another driver', [entry('red@vf')]],
  ['renamed', [entry('card@other')]],
])('a device that the Pod holds is not %s before the Pod ends', async ([, edited]) => {
  const holding = {
    name: 'holding',
    at: 'after-addresses',
    applies: ({ network }) => network.name === 'card',
    apply: async ({ link }) => ({ link: { ...link, heldByPod: true } }),
    remove: async () => {},
  };
  const node = await MemoryNode.start({ steps: () => [holding] });
  await node.add('dpdk', [entry('card@vf'), entry('blue@plain')]);
  await node.edit('dpdk', edited);
  expect(node.links('dpdk').map(({ name }) => name)).toEqual(['eth0', 'vf']);
  expect([node.problems('dpdk'), node.world.devices.has('vf0')]).toEqual([['vf DeviceInUse'], true]);
  await node.engine.delete('dpdk');
  expect(node.world.devices.has('vf0')).toBe(false);
});

/** Adopts a Pod that has one interface. With a `device`, that is a VF under a userspace driver, which has no link. */
async function adopt(node, selection, device?) {
  const sandbox = node.sandbox('vm');
  node.world.addNamespace(sandbox.netns);
  if (!device) node.world.addLink(sandbox.netns, { name: selection.interface, addresses: [] });
  const spec = { interface: selection.interface, selection, network: node.network(selection.name), device };
  await node.engine.adopt({ key: 'vm', origin: 'added', sandbox }, [{ spec: node.primary() }, { spec }]);
}

test("an adopted interface that the annotation lacked becomes its guest's, with no clash of names", async () => {
  const unasked = entry('red@a');
  const kept = async () => ({
    entries: [{ selection: unasked, network: node.network('red') }],
    warnings: [],
  });
  const node = await MemoryNode.start({ sources: [kept] });
  await adopt(node, unasked);
  await node.edit('vm', [{ ...unasked, guest }]);
  expect(node.problems('vm')).toEqual([]);
  expect(node.engine.record('vm').attachments[1].spec.selection.guest).toEqual(guest);
});

test('an adopted device with no link is not given back before its Pod ends', async () => {
  const node = await MemoryNode.start();
  await adopt(node, entry('executed@vf'), { id: 'vf0' });
  await node.edit('vm', []);
  expect(node.problems('vm')).toEqual(['vf DeviceInUse']);
});

test.for([
  ['no link', [], true],
  ['a link', [{ index: 2, name: 'vf', addresses: [] }], undefined],
])("a plugin's card is held by its Pod only if it has no link: %s", async ([, links, isHeld]) => {
  const plugins = { add: async () => ({ interfaces: [], ips: [], routes: [] }) };
  const { driver } = executedProviders(plugins, { links: async () => links });
  const node = new MemoryNode();
  const attachment = {
    interface: 'vf',
    selection: entry('executed@vf'),
    network: node.network('executed'),
    sandbox: node.sandbox('vm'),
    device: { id: '0000:7e:00.1', info: { type: 'pci' } },
  };
  const link = await driver.create({ attachment, plugin: attachment.network.config.plugins[0] });
  expect(link.heldByPod).toBe(isHeld);
});
