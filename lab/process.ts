import { setTimeout as sleep } from 'node:timers/promises';

export * from '../scripts/host/process.ts';

export interface WaitOptions {
  readonly timeout?: number;
  readonly interval?: number;
  readonly signal?: AbortSignal;
}

/** Polls until `probe` gives something truthy. What it throws counts as "not yet", and explains a timeout. */
export async function until<T>(
  what: string,
  probe: () => Promise<T | undefined | false> | T | undefined | false,
  { timeout = 90_000, interval = 50, signal }: WaitOptions = {},
): Promise<T> {
  const deadline = performance.now() + timeout;
  for (;;) {
    let reason = '';
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      reason = `: ${error instanceof Error ? error.message : String(error)}`;
    }
    if (performance.now() > deadline) throw new Error(`waited ${timeout / 1000} s for ${what}${reason}`);
    await sleep(interval, undefined, { signal });
  }
}
