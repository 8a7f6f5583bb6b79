// What /proc says about this machine and its processes.
import { readlinkSync } from 'node:fs';
import { cpus } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { readIfThere } from '../lab/cluster/daemon.ts';
import { until } from '../lab/process.ts';

export function residentMiB(pid: number): number {
  return Number(/^VmRSS:\s*(\d+)/m.exec(readIfThere(`/proc/${pid}/status`))?.[1] ?? 0) / 1024;
}

function programOf(pid: number): string | undefined {
  try {
    return readlinkSync(`/proc/${pid}/exe`);
  } catch {
    return undefined;
  }
}

/**
 * The process and its descendants. Children of its other threads are left out, and so is one that `posix_spawn`
 * has not yet given a program: it shows its parent's memory as its own.
 */
export function familyOf(pid: number): number[] {
  const children = readIfThere(`/proc/${pid}/task/${pid}/children`).split(' ').filter(Boolean).map(Number);
  return [pid, ...children.filter((child) => programOf(child) !== programOf(pid)).flatMap(familyOf)];
}

export const totalMiB = (pids: readonly number[]): number =>
  pids.reduce((sum, pid) => sum + residentMiB(pid), 0);

/** User and system time of all its threads. The kernel counts in hundredths of a second. */
export function cpuSeconds(pid: number): number {
  const fields = readIfThere(`/proc/${pid}/stat`).split(') ')[1]?.split(' ') ?? [];
  return (Number(fields[11]) + Number(fields[12])) / 100;
}

/** How many cores are at work, on average over the next two seconds. */
async function busyCores(): Promise<number> {
  const idle = (): number => Number(readIfThere('/proc/stat').split(/\s+/)[4]) / 100;
  const before = idle();
  await sleep(2000);
  return cpus().length - (idle() - before) / 2;
}

/** The control plane and the kernel go on digesting a large step for a while, which would slow what is measured next. */
export async function untilQuiet(): Promise<void> {
  await until('the lab to be quiet', async () => (await busyCores()) < 0.5, { timeout: 300_000 });
}
