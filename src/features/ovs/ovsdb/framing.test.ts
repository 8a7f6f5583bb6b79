import fc from 'fast-check';
import { expect, test } from 'vitest';
import { JsonFramer } from './framing.ts';

test('messages come out whole wherever the stream is cut', () => {
  const awkward = fc.string({ unit: fc.constantFrom('{', '}', '"', '\\', 'a', 'é') });
  const messages = fc.array(fc.dictionary(awkward, fc.oneof(awkward, fc.jsonValue())), { maxLength: 5 });
  const property = fc.property(messages, fc.integer({ min: 1, max: 40 }), (sent, size) => {
    const texts = sent.map((message) => JSON.stringify(message));
    const chunks = texts.join('\n').match(new RegExp(`[^]{1,${size}}`, 'g')) ?? [];
    const framer = new JsonFramer();
    expect(chunks.flatMap((chunk) => framer.push(chunk)).map((text) => text.trim())).toEqual(texts);
  });
  fc.assert(property, { seed: 7047 });
});

test('a server that speaks another protocol is found out at its first byte', () => {
  expect(() => new JsonFramer().push('HTTP/1.1 400')).toThrow('does not speak JSON-RPC');
});
