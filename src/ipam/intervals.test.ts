import fc from 'fast-check';
import { expect, test } from 'vitest';
import { includes, memberAt, nextFrom, sizeOf, subtract, union } from './intervals.ts';

const seeded = { seed: 3, numRuns: 500 };
// Beyond 64 bits, where a conversion to Number would show.
const BASE = 0x20010db8n << 96n;
const point = fc.bigInt({ min: BASE, max: BASE + 40n });
const intervals = fc.array(fc.record({ first: point, last: point }), { maxLength: 6 });
const ALL = Array.from({ length: 41 }, (_, at) => BASE + BigInt(at));
const members = (set) =>
  ALL.filter((value) => set.some(({ first, last }) => first <= value && value <= last));

function expectNormal(set) {
  set.forEach(({ first, last }, at) => {
    expect(last).toBeGreaterThanOrEqual(first);
    expect(first).toBeGreaterThan((set[at - 1]?.last ?? 0n) + 1n);
  });
}

test('a union has exactly the members of its parts, in the fewest intervals', () => {
  const property = fc.property(intervals, (parts) => {
    const set = union(parts);
    expectNormal(set);
    expect(ALL.filter((value) => includes(set, value))).toEqual(members(parts));
    expect(sizeOf(set)).toBe(BigInt(members(parts).length));
  });
  fc.assert(property, seeded);
});

test('a difference has the members of the first set that the second lacks', () => {
  const property = fc.property(intervals, intervals, (a, b) => {
    const rest = subtract(union(a), union(b));
    expectNormal(rest);
    expect(members(rest)).toEqual(members(a).filter((value) => !members(b).includes(value)));
  });
  fc.assert(property, seeded);
});

test('every member can be reached by its share, and by a walk that wraps around', () => {
  const property = fc.property(intervals, point, (parts, from) => {
    const [set, all] = [union(parts), members(parts)];
    expect(all.map((_, at) => memberAt(set, (at + 0.5) / all.length))).toEqual(all);
    expect(nextFrom(set, from)).toBe(all.find((value) => value >= from) ?? all[0]);
  });
  fc.assert(property, seeded);
});
