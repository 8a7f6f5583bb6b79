import { setTimeout as sleep } from 'node:timers/promises';

/** The first answer that is not undefined, or undefined once the time is up. */
export async function within<T>(
  ms: number,
  probe: () => Promise<T | undefined> | T | undefined,
): Promise<T | undefined> {
  const deadline = performance.now() + ms;
  for (let pause = 5; ; pause = Math.min(2 * pause, 50)) {
    const answer = await probe();
    if (answer !== undefined || performance.now() > deadline) return answer;
    await sleep(pause);
  }
}
