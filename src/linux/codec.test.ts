import fc from 'fast-check';
import { expect, test } from 'vitest';
import { attribute, Attributes, decodeMessages, decodeOutcome, encodeMessage, joined } from './codec.ts';

const seeded = { seed: 20260101, numRuns: 300 };
const bytes = fc.uint8Array({ maxLength: 70 }).map((value) => Buffer.from(value));
const type = fc.nat(0x3fff);
const message = fc.record({
  type: fc.nat(0xffff),
  flags: fc.nat(0xffff),
  sequence: fc.nat(),
  payload: bytes,
});

test('attributes have the layout that the kernel reads', () => {
  const encoded = attribute.nested(18, [attribute.string(1, 'veth'), attribute.u32(2, undefined)]);
  expect(encoded.toString('hex')).toBe('10001280' + '09000100' + '7665746800000000');
});

test('attributes of any length come back in order, at any depth', () => {
  fc.assert(
    fc.property(
      fc.array(fc.record({ type, value: bytes })),
      fc.array(type, { maxLength: 6 }),
      (entries, path) => {
        const leaves = joined(entries.map((entry) => attribute.bytes(entry.type, entry.value)));
        const encoded = path.reduceRight((inner, step) => attribute.nested(step, [inner]), leaves);
        expect(path.reduce((outer, step) => outer.nested(step), new Attributes(encoded)).entries).toEqual(
          entries,
        );
      },
    ),
    seeded,
  );
});

test('numbers and text come back as they were', () => {
  fc.assert(
    fc.property(
      fc.nat(0xffff),
      fc.integer(),
      fc.bigInt(0n, 2n ** 64n - 1n),
      fc.string(),
      (short, signed, long, text) => {
        const read = new Attributes(
          joined([
            attribute.u16be(1, short),
            attribute.i32(2, signed),
            attribute.u64(3, long),
            attribute.string(4, text),
          ]),
        );
        expect([read.u16be(1), read.i32(2), read.u64(3), read.string(4)]).toEqual([
          short,
          signed,
          long,
          text,
        ]);
      },
    ),
    seeded,
  );
});

test('a datagram gives its messages, and only whole ones when it is cut short', () => {
  fc.assert(
    fc.property(fc.array(message), fc.nat(400), (messages, cut) => {
      const datagram = joined(messages.map(encodeMessage));
      expect(decodeMessages(datagram)).toEqual(messages);
      const some = decodeMessages(datagram.subarray(0, cut));
      expect(some).toEqual(messages.slice(0, some.length));
    }),
    seeded,
  );
});

test('no input makes a decoder throw', () => {
  fc.assert(
    fc.property(message, (any) => {
      const decode = () => [
        decodeMessages(any.payload),
        decodeOutcome({ ...any, type: 2 }),
        new Attributes(any.payload).u64(1),
      ];
      expect(decode).not.toThrow();
    }),
    seeded,
  );
});
