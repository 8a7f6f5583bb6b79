import { expect, test } from 'vitest';
import { missingSlots, offsetOfSlot, SLOT_ANNOTATION } from './slots.ts';

const node = (name, slot?) => ({ metadata: { name, annotations: slot && { [SLOT_ANNOTATION]: slot } } });

test('Nodes keep their slots, and new or cloned ones fill the gaps', () => {
  const slots = missingSlots([node('a', '0'), node('b', '2'), node('c'), node('d', '2'), node('e', 'x')]);
  expect([...slots].map(([{ metadata }, slot]) => `${metadata.name}${slot}`)).toEqual(['c1', 'd3', 'e4']);
});

test.each([3, 100, 1000])('each of %i nodes has at least half of an equal share before it', (count) => {
  const offsets = Array.from({ length: count }, (_, slot) => offsetOfSlot(slot)).toSorted((a, b) => a - b);
  const gaps = offsets.map((offset, at) => (offsets[at + 1] ?? 1) - offset);
  expect(Math.min(...gaps)).toBeGreaterThanOrEqual(0.5 / count);
});
