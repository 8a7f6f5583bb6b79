import type { Cluster } from '../lab/cluster/cluster.ts';
import type { Worker } from '../lab/cluster/worker.ts';
import { familyOf } from './processes.ts';
import { type Call, SHIM } from './runtime.ts';

/** What attaches networks in a lab: Patchbay, or the systems that it replaces. */
export interface Stack {
  readonly cluster: Cluster;
  /** What the runtime calls. */
  readonly entry: Call;
  /** Its processes on a node. */
  processes(worker: Worker): number[];
  /** Gives the target back where it applies to this stack. */
  target(most: number): number | undefined;
}

export function agentOf(worker: Worker): number {
  const { pid } = worker.agent;
  if (!pid) throw new Error(`no agent runs on ${worker.name}`);
  return pid;
}

export function patchbayStack(cluster: Cluster): Stack {
  return { cluster, entry: SHIM, processes: (worker) => familyOf(agentOf(worker)), target: (most) => most };
}
