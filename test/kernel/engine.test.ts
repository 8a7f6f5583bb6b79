import { beforeAll, expect, test } from 'vitest';
import { ensureOpenVSwitch } from '../../lab/ovs.ts';
import { switchDrivers } from '../../src/drivers/ovs/assemble.ts';
import { ovsNode } from './ovs-node.ts';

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
