import { setTimeout as sleep } from 'node:timers/promises';
import pWaitFor from 'p-wait-for';

/** Waits, or returns early once the signal is aborted. */
export async function pause(ms: number, signal: AbortSignal): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => {});
}

type Probe<T> = () => Promise<T | undefined | false> | T | undefined | false;

/** The probe's first answer other than undefined or false. Undefined if it has none after `timeoutMs`. */
export async function poll<T>(timeoutMs: number, probe: Probe<T>, intervalMs = 10): Promise<T | undefined> {
  let answer: T | undefined;
  const hasAnswer = async (): Promise<boolean> => {
    const value = await probe();
    answer = value === false ? undefined : value;
    return answer !== undefined;
  };
  // The last look is for a process that was itself stalled while the time ran out.
  const timeout = { milliseconds: Math.max(0, Math.ceil(timeoutMs)), fallback: hasAnswer };
  await pWaitFor<unknown>(hasAnswer, { interval: intervalMs, timeout });
  return answer;
}
