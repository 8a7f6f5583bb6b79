import { expect, test } from 'vitest';
import { Writes } from './writes.ts';

function rig() {
  const state = { now: 0, version: 0, patches: 0 };
  const writes = new Writes({ now: () => state.now });
  /** A pass that finds the field different from `value`. */
  async function pass({ value = 'sys-a', settings = {}, stale = false } = {}) {
    writes.begin(settings);
    const resourceVersion = String(stale ? state.version : ++state.version);
    return writes.write({ uid: 'n1', resourceVersion }, value, async () => state.patches++);
  }
  return { state, pass };
}

test('a value is written four times in an hour, and then left until the settings change', async () => {
  const { state, pass } = rig();
  for (let round = 0; round < 4; round++) expect(await pass()).toBe('written');
  expect(await pass()).toBe('stopping');
  state.now += 86_400_000;
  expect([await pass(), state.patches]).toEqual(['stopped', 4]);
  expect([await pass({ settings: { other: true } }), state.patches]).toEqual(['written', 5]);
});

test('a stale cache, a flapping link and an edit now and then are no fight', async () => {
  const { state, pass } = rig();
  await pass();
  for (let round = 0; round < 10; round++) expect(await pass({ stale: true })).toBe('written');
  expect(state.patches).toBe(1);
  for (let round = 0; round < 10; round++) expect(await pass({ value: `sys-${round % 2}` })).toBe('written');
  for (let round = 0; round < 10; round++) {
    state.now += 1_200_000;
    expect(await pass()).toBe('written');
  }
});
