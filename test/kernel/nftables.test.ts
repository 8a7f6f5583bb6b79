import fc from 'fast-check';
import { expect, test } from 'vitest';
import { accept, daddr, drop, iifname, saddrNotLocal } from '../../src/linux/nftables/rules.ts';
import { deleteTable, replaceTable } from '../../src/linux/nftables/tables.ts';
import { bitsOf, formatCidr, formatIp, networkOf } from '../../src/model/ip.ts';
import { testNode } from './drivers-fixture.ts';

const table = (family, hook, rules) => ({
  family,
  name: 'test',
  chains: [{ name: 'only', hook, priority: -5, rules }],
});

test('a batch with one refused rule changes nothing, and the error names the chain', async () => {
  const { node, host } = testNode();
  const ruleset = () => node.exec(['nft', 'list', 'ruleset']);
  await replaceTable(host, table('arp', 'arpInput', [[iifname('eth1'), drop]]));
  const before = ruleset();
  expect(before).toMatch(/priority (filter )?- ?5;.*\s+iifname "eth1" drop/);
  // The family `arp` has no routing table to ask.
  const refused = table('arp', 'arpInput', [[accept], [saddrNotLocal, drop]]);
  await expect(replaceTable(host, refused)).rejects.toThrow(
    /add a rule to the chain only of .* arp test.*ENOENT/,
  );
  expect(ruleset()).toBe(before);
  for (let twice = 0; twice < 2; twice++) await deleteTable(host, refused);
  expect(ruleset()).toBe('');
});

test('nft reads back any prefix as the one that was meant', async () => {
  const { node, host } = testNode();
  const cidr = fc.constantFrom(4, 6).chain((family) => {
    const bits = BigInt(bitsOf(family));
    // With the top bit set, no IPv6 address is printed in IPv4's notation.
    const value = fc.bigInt({ min: 1n << (bits - 1n), max: (1n << bits) - 1n });
    return fc.record({
      family: fc.constant(family),
      value,
      prefix: fc.integer({ min: 1, max: Number(bits) }),
    });
  });
  const cidrs = fc.sample(cidr, { seed: 1, numRuns: 200 });
  await replaceTable(
    host,
    table(
      'inet',
      'input',
      cidrs.map((one) => [daddr(one), drop]),
    ),
  );
  const text = (one) => (one.prefix === bitsOf(one.family) ? formatIp(one) : formatCidr(networkOf(one)));
  expect(node.exec(['nft', 'list', 'ruleset']).match(/ip6? daddr \S+/g)).toEqual(
    cidrs.map((one) => `${one.family === 4 ? 'ip' : 'ip6'} daddr ${text(one)}`),
  );
});
