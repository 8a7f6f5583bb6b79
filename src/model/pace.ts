import { setImmediate as nextTurn } from 'node:timers/promises';

const SHARE_MS = 5;

/** When this turn of the event loop first came by. */
let began: number | undefined;

/** Waits for a later turn of the event loop once this one has had its share, so that a burst delays no timer or probe. */
export async function pace(): Promise<void> {
  while (began !== undefined && performance.now() - began > SHARE_MS) await nextTurn();
  if (began !== undefined) return;
  began = performance.now();
  setImmediate(() => (began = undefined));
}
