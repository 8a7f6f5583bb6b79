// What /proc says about a process of this machine.
import { readIfThere } from '../lab/cluster/daemon.ts';

export function residentMiB(pid: number): number {
  return Number(/^VmRSS:\s*(\d+)/m.exec(readIfThere(`/proc/${pid}/status`))?.[1] ?? 0) / 1024;
}

/** The process and its descendants. Children of its other threads are left out. */
export function familyOf(pid: number): number[] {
  const children = readIfThere(`/proc/${pid}/task/${pid}/children`).split(' ').filter(Boolean);
  return [pid, ...children.flatMap((child) => familyOf(Number(child)))];
}

export const totalMiB = (pids: readonly number[]): number =>
  pids.reduce((sum, pid) => sum + residentMiB(pid), 0);

/** User and system time of all its threads. The kernel counts in hundredths of a second. */
export function cpuSeconds(pid: number): number {
  const fields = readIfThere(`/proc/${pid}/stat`).split(') ')[1]?.split(' ') ?? [];
  return (Number(fields[11]) + Number(fields[12])) / 100;
}
