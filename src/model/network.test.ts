import { expect, test } from 'vitest';
import { interfacesUnder, ipamOf, membersOf, parseNetworkConfig } from './network.ts';

const parse = (config) =>
  parseNetworkConfig(typeof config === 'string' ? config : JSON.stringify(config), 'net-a');

test("a single config is a list of one, and a missing name is the NAD's", () => {
  expect(parse({ cniVersion: '0.3.1', type: 'macvlan' })).toEqual({
    cniVersion: '0.3.1',
    name: 'net-a',
    plugins: [{ cniVersion: '0.3.1', type: 'macvlan' }],
  });
  expect(parse({ name: 'other-name', plugins: [{ type: 'bridge' }] })).toMatchObject({
    name: 'other-name',
    cniVersion: '0.1.0',
  });
});

test('the newest version on offer is used', () => {
  expect(parse({ cniVersion: '0.4.0', cniVersions: ['1.1.0', '9.0.0'], type: 'x' }).cniVersion).toBe('1.1.0');
});

test("another plugin's fields are never coerced", () => {
  const bond = {
    type: 'bond',
    miimon: '100',
    failOverMac: 1,
    linksInContainer: true,
    links: [{ name: 'net1' }, { name: 'net2' }],
  };
  const ovn = { type: 'ovn-k8s-cni-overlay', vlanID: '200', mtu: '1500' };
  expect(parse(bond).plugins).toEqual([bond]);
  expect(parse(ovn).plugins).toEqual([ovn]);
  expect(interfacesUnder(parse(bond))).toEqual(['net1', 'net2']);
});

test('an empty ipam block asks for no address, wherever it is in a list', () => {
  const list = parse({
    plugins: [
      { type: 'ifacer', ipam: {} },
      { type: 'macvlan', ipam: { type: 'spiderpool' } },
    ],
  });
  expect(list.plugins.map(ipamOf)).toEqual([undefined, { type: 'spiderpool' }]);
});

test("cni-args are merged over each member's own", () => {
  const config = parse({ plugins: [{ type: 'a', args: { other: 1, cni: { x: 1, y: 1 } } }, { type: 'b' }] });
  const members = membersOf({ network: { config }, selection: { cniArgs: { y: 2 } } });
  expect(members.map(({ args }) => args)).toEqual([{ other: 1, cni: { x: 1, y: 2 } }, { cni: { y: 2 } }]);
});

test.each([
  [{ plugins: [{ type: 'bridge' }, { 'type:': 'vrf' }] }, 'plugins[1] has no "type"; rename its key "type:"'],
  [
    '{ "type": "macvlan",\n  "ipam": { "type": "static" "addresses": [] } }',
    /not valid JSON.*line 2, column 30/,
  ],
  [{ plugins: [] }, 'plugins: list at least one plugin'],
  [[], 'must be a JSON object'],
  ['{"type": "bridge", "mtu": NaN}', 'not valid JSON: "mtu" is NaN'],
  [{ type: 'x', cniVersion: '0.5' }, 'cniVersion: "0.5" is not one of 0.1.0'],
  [{ type: '../../bin/sh' }, 'type: "../../bin/sh" is not a plain name'],
  [
    { plugins: [{ type: 'x', ipam: { type: '/bin/sh' } }] },
    'plugins[0].ipam.type: "/bin/sh" is not a plain name',
  ],
  [{ type: 'x', name: '../../etc' }, 'name: "../../etc" is not a plain name'],
])('%j is refused with its field', (config, message) => {
  expect(() => parse(config)).toThrow(message);
});
