import { expect, test } from 'vitest';
import { EMPTY_LEASE } from '../../../model/lease.ts';
import { bridgeLease, bridgeSettings, wantedVlans } from './settings.ts';

function settings(keys, lease = EMPTY_LEASE, selection = {}) {
  const plugin = { type: 'bridge', ...keys };
  return bridgeSettings({
    attachment: { selection, network: { config: { plugins: [plugin] } } },
    plugin,
    lease,
  });
}

test.each([
  [{}, { 1: 'native' }],
  [{ vlan: 7 }, { 7: 'native' }],
  [
    { vlan: 7, preserveDefaultVlan: true },
    { 1: 'untagged', 7: 'native' },
  ],
  [
    { vlanTrunk: [{ id: 5 }, { minID: 8, maxID: 9 }] },
    { 1: 'native', 5: 'tagged', 8: 'tagged', 9: 'tagged' },
  ],
  [
    { vlan: 7, vlanTrunk: [{ id: 5 }] },
    { 5: 'tagged', 7: 'native' },
  ],
])('a port with %j carries %j', (keys, vlans) => {
  expect(Object.fromEntries(wantedVlans(settings(keys), new Map([[1, 'native']])))).toEqual(vlans);
});

test("an address source's VLAN and MTU win over the network's", () => {
  expect(settings({ vlan: 7, mtu: 1400 }, { ...EMPTY_LEASE, vlan: 9, mtu: 1300 })).toMatchObject({
    vlan: 9,
    mtu: 1300,
  });
});

test("an address that only the Pod names makes the bridge no gateway, so that it cannot choose the node's", () => {
  const asked = { ips: ['192.0.2.5/24'] };
  expect(settings({ isGateway: true }, EMPTY_LEASE, asked).isGateway).toBe(false);
  expect(settings({ isGateway: true, ipam: { type: 'static' } }, EMPTY_LEASE, asked).isGateway).toBe(true);
});

test('a default gateway adds one route for each family, however often it is applied', () => {
  const config = settings({ isDefaultGateway: true });
  const ips = ['192.0.2.5/24', '192.0.2.6/24', '2001:db8::5/64'].map((address) => ({ address }));
  expect(bridgeLease(config, bridgeLease(config, { ips, routes: [] })).routes).toEqual([
    { dst: '0.0.0.0/0', gw: '192.0.2.1' },
    { dst: '::/0', gw: '2001:db8::1' },
  ]);
});
