import { beforeAll, expect, test } from 'vitest';
import { ensureOpenVSwitch } from '../../lab/ovs.ts';
import { run } from '../../lab/process.ts';
import { switchDrivers } from '../../src/features/ovs/drivers.ts';
import { linuxPodNetns } from '../../src/linux/pod-netns.ts';
import { ovsNode } from './ovs-node.ts';
import { macvlanDriver } from './drivers-fixture.ts';

beforeAll(ensureOpenVSwitch, 600_000);

const leasing = (host) => ({
  config: {
    bridge: 'br-a',
    ipam: { type: 'dictating', lease: { ips: [{ address: `192.0.2.${host}/24`, claim: `c${host}` }] } },
  },
});

test('an address is known to be in use from before its link exists, across a restart, until it is released', async () => {
  const seenAtCreation = [];
  const inUse = () => ['c1', 'c2'].filter((claim) => node.engine().recordsClaiming(claim).length > 0);
  const observed = (driver) => {
    const create = driver.create.bind(driver);
    return Object.assign(driver, { create: (...args) => (seenAtCreation.push(inUse()), create(...args)) });
  };
  const node = await ovsNode({ drivers: (parts) => switchDrivers(parts).map(observed) });
  const pod = await node.pod(leasing(1));
  expect(seenAtCreation).toEqual([['c1']]);
  await node.startAgent();
  expect(inUse()).toEqual(['c1']);
  await pod.change(leasing(2));
  expect([await pod.addresses('net1'), inUse()]).toEqual([['192.0.2.2/24'], ['c2']]);
  await pod.del();
  expect(inUse()).toEqual([]);
});

test('a step is applied to a port of Open vSwitch before its link is up', async () => {
  const flags = [];
  const step = {
    name: 'witness',
    at: 'before-up',
    applies: () => true,
    async apply({ attachment }) {
      flags.push(await run(['ip', '-n', attachment.sandbox.id, '-br', 'link', 'show', 'net1']));
      return {};
    },
    remove: async () => {},
  };
  const pod = await (await ovsNode({ steps: [step] })).pod(leasing(1));
  expect(flags).toEqual([expect.stringMatching(/<BROADCAST,MULTICAST>/)]);
  expect(await pod.exec(['ip', '-br', 'link', 'show', 'net1'])).toContain('LOWER_UP');
});

test.each([
  { how: 'by its cookie', seen: {}, isFirstGone: false },
  { how: 'without cookies, once the path was empty', seen: { cookie: undefined }, isFirstGone: true },
])(
  'a late teardown tells the next namespace at its path and inode from its own, $how',
  async ({ seen, isFirstGone }) => {
    // The kernel gives out the lowest free inode, so which namespace gets it again depends on the other tests.
    const podNetns = (host) => {
      const real = linuxPodNetns(host);
      return {
        ...real,
        identify: (netns) => real.identify(netns) && { ...real.identify(netns), inode: 1, ...seen },
      };
    };
    let isStuck = true;
    const stuck = (driver) => {
      const remove = driver.remove.bind(driver);
      return Object.assign(driver, {
        remove: (...args) => (isStuck ? Promise.reject(new Error('not yet')) : remove(...args)),
      });
    };
    const node = await ovsNode({ podNetns, drivers: ({ cards }) => [stuck(macvlanDriver(cards.host))] });
    await node.shell.exec(['sh', '-ec', 'ip link add parent type veth; ip link set parent up']);
    const pod = await node.pod({ config: { type: 'macvlan', master: 'parent' } });
    const [{ ifindex }] = JSON.parse(await pod.exec(['ip', '-j', 'link', 'show', 'net1']));
    if (isFirstGone) await pod.delete();
    expect(await pod.del()).toHaveLength(1);
    if (!isFirstGone) await pod.delete();

    await run(['ip', 'netns', 'add', pod.name]);
    const next = `ip link add link parent name net1 index ${ifindex} netns ${pod.name} type macvlan`;
    await node.shell.exec(next.split(' '));
    isStuck = false;
    expect(await pod.del()).toEqual([]);
    expect(await pod.exec(['ip', '-o', 'link'])).toContain('net1');
  },
);
