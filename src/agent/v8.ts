// Sets V8 up for a small process that works in short bursts. NODE_OPTIONS takes none of these flags.
import { setFlagsFromString } from 'node:v8';
import type { IdleGate } from '../runtime/idle-gate.ts';

/** The share of the heap's allowed growth at which a full collection begins. With 0, V8 waits for nearly all of it. */
const collectAt = (percent: number): void =>
  setFlagsFromString(`--incremental-marking-hard-trigger=${percent}`);

const USUAL_PERCENT = 40;

/** Call it before the agent's code is loaded. */
export function tuneV8(): void {
  // On a node with much memory, V8 lets garbage grow to several times the live heap, and keeps those pages.
  // This flag never allows less than 8 MiB, so a collection begins at a share of that.
  setFlagsFromString('--heap-growing-percent=35');
  collectAt(USUAL_PERCENT);
  // The young generation is too small to be worth waking other threads for.
  setFlagsFromString('--no-parallel-scavenge');
  // Where Maglev optimizes too, TurboFan takes 4 MiB and does not speed up a burst of hot-plugs. Node.js 20 has no Maglev.
  if (Reflect.get(process.config.variables, 'v8_enable_maglev')) setFlagsFromString('--no-turbofan');
}

/** A full collection costs as much as several hot-plugs. After each call, it waits for a pause in the work, as status writes do. */
export function collectionPostponer(idleGate: IdleGate): () => void {
  let isPostponed = false;
  return () => {
    if (isPostponed) return;
    isPostponed = true;
    collectAt(0);
    void idleGate.whenIdle().then(() => {
      isPostponed = false;
      collectAt(USUAL_PERCENT);
    });
  };
}
