import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { sweep, SWEEP_MS } from './sweep.ts';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const keysUpTo = (count) => Array.from({ length: count }, (_, at) => `key-${at}`);

function sweeping(keys, { signal } = new AbortController()) {
  const checked = [];
  sweep(
    () => [...keys],
    (key) => checked.push(key),
    signal,
  );
  vi.advanceTimersByTime(SWEEP_MS - 1);
  expect(checked).toEqual([]);
  return checked;
}

test.each([1, 120, 240])('each of %i sandboxes is checked once in a round of two minutes', (count) => {
  const checked = sweeping(keysUpTo(count));
  vi.advanceTimersByTime(2 * SWEEP_MS);
  expect(checked).toEqual([...keysUpTo(count), ...keysUpTo(count)]);
});

test('more sandboxes make the round longer, and none is left out', () => {
  const checked = sweeping(keysUpTo(1200));
  vi.advanceTimersByTime(SWEEP_MS);
  expect(checked).toEqual(keysUpTo(240));
  vi.advanceTimersByTime(4 * SWEEP_MS);
  expect(checked).toEqual(keysUpTo(1200));
});

test('a sandbox that comes to an empty node is in the next round', () => {
  const keys = [];
  const checked = sweeping(keys);
  vi.advanceTimersByTime(1);
  keys.push('new');
  vi.advanceTimersByTime(SWEEP_MS);
  expect(checked).toEqual(['new']);
});

test('the sweep ends with its signal', () => {
  const stop = new AbortController();
  const checked = sweeping(keysUpTo(2), stop);
  vi.advanceTimersByTime(1);
  stop.abort();
  vi.advanceTimersByTime(2 * SWEEP_MS);
  expect(checked).toEqual(['key-0']);
});
