const SHARE_MS = 5;
/** A turn wakes no more than this many, so that its cost does not grow with the queue. */
const WAKES_PER_TURN = 64;

/** When this turn of the event loop first came by. While it is set, `endTurn` is due. */
let began: number | undefined;
/** The oldest job first. */
const waiting: { readonly since: number; readonly wake: () => void }[] = [];

const isSpent = (): boolean => began !== undefined && performance.now() - began > SHARE_MS;

function wakeNext(): void {
  if (!isSpent()) waiting.shift()?.wake();
}

/** Each wake is a callback of its own, and so sees the time that the work before it took. */
function endTurn(): void {
  began = undefined;
  for (let wakes = Math.min(waiting.length, WAKES_PER_TURN); wakes > 0; wakes--) setImmediate(wakeNext);
}

/**
 * Does the work in a later turn of the event loop once this one has had its share, so that a burst delays no timer or
 * probe. `since` is when the job that it is a step of began: older jobs go first, or all would end together, and late.
 */
export async function paced<T>(work: () => T | Promise<T>, since = 0): Promise<T> {
  const place = waiting.findLastIndex((other) => other.since <= since) + 1;
  if (place > 0 || isSpent()) await new Promise<void>((wake) => waiting.splice(place, 0, { since, wake }));
  if (began === undefined) {
    began = performance.now();
    setImmediate(endTurn);
  }
  return work();
}
