import fc from 'fast-check';
import { expect, test } from 'vitest';
import { bitsOf, contains, lastOf, networkOf } from './ip.ts';
import { answersForAll, controlsFor, probesAddresses } from './probe.ts';

const cidrs = fc.constantFrom(4, 6).chain((family) =>
  fc.record({
    family: fc.constant(family),
    value: fc.bigInt(0n, (1n << BigInt(bitsOf(family))) - 1n),
    prefix: fc.integer({ min: 0, max: bitsOf(family) }),
  }),
);

test('the controls are eight other hosts of the subnet or, where it is too small, from around it', () => {
  const property = fc.property(cidrs, fc.nat(), (cidr, seed) => {
    let step = seed;
    const controls = controlsFor(cidr, () => (++step * 0.618_033_988_7) % 1);
    const bits = bitsOf(cidr.family);
    const subnet = cidr.prefix > bits - 3 ? { ...cidr, prefix: bits - 8 } : cidr;
    const reserved = [cidr, networkOf(subnet), lastOf(subnet)].map(({ value }) => value);
    expect(new Set(controls.map(({ value }) => value)).size).toBe(cidr.prefix === bits - 3 ? 5 : 8);
    expect(controls.filter((ip) => !contains(subnet, ip) || reserved.includes(ip.value))).toEqual([]);
  });
  fc.assert(property, { seed: 5227, numRuns: 500 });
});

test.each([
  ['answers for all', [['m'], ['m'], ['m', 'a'], ['m']], true],
  ['leaves a live host to answer', [['m'], ['a'], ['m'], ['m']], true],
  ['has many addresses, but not all', [['m'], ['m'], ['m'], []], false],
  ['has half of a full subnet', [['a'], ['m'], ['m'], ['a']], false],
  ['shares its wire with a proxy', [['p'], ['p'], ['p'], ['p']], false],
])('whether a MAC that %s is a proxy', (_, answers, isProxy) => {
  expect(answersForAll('m', answers)).toBe(isProxy);
});

test('only a clear no turns probing off', () => {
  const values = [undefined, '', 'true', 'flase', 'false', ' False ', 'no'];
  const probes = (value) => probesAddresses({ annotations: { 'patchbay.dev/probe-addresses': value } });
  expect(values.filter((value) => !probes(value))).toEqual(['false', ' False ', 'no']);
});
