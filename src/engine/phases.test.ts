import { expect, test } from 'vitest';
import { MOVES, moved } from './phases.ts';

const link = { hostInterfaces: [], dependsOn: [] };

test('a move that the table lacks is refused', () => {
  expect(() => moved({ phase: 'releasing', link }, 'attached')).toThrow(
    'cannot go from releasing to attached',
  );
  expect(() => moved({ phase: 'adding' }, 'attached')).toThrow('cannot be attached with no link');
});

test('a record loses the fields that its new phase does not have', () => {
  const record = { id: 1, phase: 'removing', link, state: {}, undoFailures: 3, lease: { ips: [] } };
  expect(moved(record, 'releasing')).toStrictEqual({ id: 1, phase: 'releasing', lease: { ips: [] } });
});

test('every phase can end in a release', () => {
  const ending = new Set(['releasing']);
  for (const _ of Object.keys(MOVES))
    for (const [phase, next] of Object.entries(MOVES))
      if (next.some((one) => ending.has(one))) ending.add(phase);
  expect([...ending].toSorted()).toEqual(Object.keys(MOVES).toSorted());
});
