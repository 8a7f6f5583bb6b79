import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Runs one call at a time, at least `gapMs` apart, and gives all who waited meanwhile the same result.
 * No caller gets the result of a call that began before its own, so none is stale.
 */
export function coalesced<T>(call: () => Promise<T>, gapMs = 0): () => Promise<T> {
  let free: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  const begin = (): Promise<T> => {
    const result = Promise.resolve().then(call);
    next = undefined;
    free = Promise.allSettled([result, gapMs > 0 && sleep(gapMs)]);
    return result;
  };
  return () => (next ??= free.then(begin));
}
