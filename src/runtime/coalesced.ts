import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Asks one at a time, at least `gapMs` apart, and gives all who waited meanwhile the same answer.
 * No caller gets an answer that was asked for before its call, so none is stale.
 */
export function coalesced<T>(ask: () => Promise<T>, gapMs = 0): () => Promise<T> {
  let free: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  const begin = (): Promise<T> => {
    const answer = Promise.resolve().then(ask);
    next = undefined;
    free = Promise.allSettled([answer, gapMs > 0 && sleep(gapMs)]);
    return answer;
  };
  return () => (next ??= free.then(begin));
}
