import type { AddressSource } from '../model/address-source.ts';
import type { Driver } from '../model/driver.ts';
import type { Fault } from '../model/fault.ts';
import type { PodNetns } from '../model/pod-netns.ts';
import type { Log } from '../runtime/log.ts';
import type { IdleGate } from '../runtime/idle-gate.ts';
import type { Entry } from '../model/plan.ts';
import type { DeviceFiles, Plugins } from '../model/plugins.ts';
import type { SandboxRecord } from '../model/record.ts';
import type { Remark } from '../model/status.ts';
import type { Scheduler } from '../runtime/scheduler.ts';
import type { Journal } from './journal/journal.ts';

export interface Notice {
  readonly type: 'Normal' | 'Warning';
  readonly reason: string;
  readonly message: string;
  /** For the log. */
  readonly about?: Pick<Remark, 'interface' | 'network'>;
}

export type Work = 'add' | 'change' | 'remove' | 'repair';

export interface Wanted {
  /** A Fault where the annotation does not parse. Nothing changes then. */
  readonly entries: readonly Entry[] | Fault;
  readonly warnings: readonly string[];
}

/** What the engine asks of, and tells, the world outside the node's kernel. */
export interface Surroundings {
  /** Undefined while that is not known, and for a sandbox that no annotation governs. */
  wanted(record: Readonly<SandboxRecord>): Promise<Wanted | undefined>;
  /** What pauses repair for this sandbox, if anything does. */
  pausedBy(record: Readonly<SandboxRecord>): string | undefined;
  /** Asked when a namespace cannot be found, since an agent with a wrong mount finds none at all. */
  hasEnded(record: Readonly<SandboxRecord>): Promise<boolean>;
  notify(record: Readonly<SandboxRecord>, notice: Notice): void;
  /** Told how each try at work on a running Pod ended. `since` is a reading of `performance.now()`. */
  measure(work: Work, since: number, fault?: Fault): void;
}

export interface Parts {
  readonly drivers: readonly Driver[];
  readonly sources: readonly AddressSource[];
  readonly plugins: Plugins;
  readonly deviceFiles: DeviceFiles;
  readonly podNetns: PodNetns;
  readonly journal: Journal;
  readonly surroundings: Surroundings;
  readonly idleGate: IdleGate;
  readonly scheduler: Scheduler;
  readonly bootId: string;
  readonly log: Log;
  readonly signal: AbortSignal;
}
