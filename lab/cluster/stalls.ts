// Slows Patchbay down against its tests, so that a test which does not wait for what it asserts fails on any machine.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster } from './cluster.ts';
import { nodeProcesses, readIfThere, signalIfThere } from './daemon.ts';

const RUN_MS = 8;
const SEARCH_MS = 1000;
/** A start is all computation, and slowing it shows nothing. */
const SPARED_SEARCHES = 2;

function parentOf(pid: number): number {
  return Number(/^PPid:\s*(\d+)/m.exec(readIfThere(`/proc/${pid}/status`))?.[1] ?? 0);
}

/** The agents and controllers that descend from this lab's workers. */
function processesOf({ workers }: Cluster): number[] {
  const roots = new Set(workers.map(({ pid }) => pid));
  const isOwn = (pid: number): boolean => pid > 0 && (roots.has(pid) || isOwn(parentOf(pid)));
  return nodeProcesses('agent', 'controller').filter(isOwn);
}

async function stall(pid: number, longestMs: number, goesOn: () => boolean): Promise<void> {
  while (goesOn()) {
    signalIfThere(pid, 'SIGSTOP');
    await sleep(Math.random() * longestMs);
    signalIfThere(pid, 'SIGCONT');
    await sleep(RUN_MS);
  }
}

/** Freezes each agent and controller again and again, for up to `longestMs`, until the signal is aborted. */
export async function stallPatchbay(cluster: Cluster, longestMs: number, signal: AbortSignal): Promise<void> {
  let ages = new Map<number, number>();
  while (!signal.aborted) {
    const last = ages;
    ages = new Map(processesOf(cluster).map((pid) => [pid, (last.get(pid) ?? 0) + 1]));
    const ends = performance.now() + SEARCH_MS;
    const due = [...ages].filter(([, age]) => age > SPARED_SEARCHES);
    await Promise.all([
      sleep(SEARCH_MS),
      ...due.map(([pid]) => stall(pid, longestMs, () => performance.now() < ends)),
    ]);
  }
}
