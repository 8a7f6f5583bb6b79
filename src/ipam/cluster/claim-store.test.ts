import { expect, test } from 'vitest';
import { ClaimStore } from './claim-store.ts';

test('calls for one claim run in order, however many wait and whichever fails', async () => {
  const store = new ClaimStore({ get: async () => undefined });
  const calls = Array.from({ length: 1500 }, (_, at) => at);
  const decided = [];
  const decide = (at) => () => {
    decided.push(at);
    if (at === 1) throw new Error('refused');
    return undefined;
  };

  const outcomes = await Promise.allSettled(
    calls.map((at) => store.amend('192.0.2.1', decide(at), undefined)),
  );

  expect(calls.filter((at) => outcomes[at].status === 'rejected')).toEqual([1]);
  expect(decided).toEqual(decided.toSorted((a, b) => a - b));
});
