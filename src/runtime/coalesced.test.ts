import { expect, test } from 'vitest';
import { coalesced } from './coalesced.ts';

const nextTurn = () => new Promise(setImmediate);

function questioner() {
  const open = [];
  return { open, ask: coalesced(() => new Promise((resolve, reject) => open.push({ resolve, reject }))) };
}

test('those who ask during a question share the next one, and never get the older answer', async () => {
  const { open, ask } = questioner();
  const first = [ask(), ask()];
  await nextTurn();
  const later = Array.from({ length: 1000 }, ask);
  await nextTurn();
  expect(open).toHaveLength(1);
  open[0].resolve('old');
  await nextTurn();
  open[1].resolve('new');
  expect(await Promise.all(first)).toEqual(['old', 'old']);
  expect(new Set(await Promise.all(later))).toEqual(new Set(['new']));
  expect(open).toHaveLength(2);
});

test('a failure goes to those who shared that question, and the next is asked afresh', async () => {
  const { open, ask } = questioner();
  const failing = ask();
  await nextTurn();
  const later = ask();
  open[0].reject(new Error('away'));
  await expect(failing).rejects.toThrow('away');
  await nextTurn();
  open[1].resolve('back');
  expect(await later).toBe('back');
});
