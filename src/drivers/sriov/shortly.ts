import { setTimeout as sleep } from 'node:timers/promises';

const INTERVAL_MS = 20;

/** What `probe` gives within `ms`, for things that the kernel or a card finishes by itself. */
export async function shortly<T>(ms: number, probe: () => T | undefined | false): Promise<T | undefined> {
  const deadline = performance.now() + ms;
  for (;;) {
    const value = probe();
    if (value) return value;
    if (performance.now() > deadline) return undefined;
    await sleep(INTERVAL_MS);
  }
}
