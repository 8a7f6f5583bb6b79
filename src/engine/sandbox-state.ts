import type { Remark } from '../model/driver.ts';
import { type Attachment, type AttachmentSpec, qualifiedName } from '../model/attachment.ts';
import type { PodNetns } from '../model/pod-netns.ts';
import type { AttachmentRecord, SandboxRecord } from '../model/record.ts';
import type { Clock } from '../runtime/clock.ts';
import { type Log, withFields } from '../runtime/log.ts';
import type { Lane, Scheduler } from '../runtime/scheduler.ts';
import { Carriers } from './carriers.ts';
import type { JournalWriter } from './journal/journal.ts';
import type { Notice, Observer } from './outcome.ts';
import { COMMITTED } from './phases.ts';
import { AttachmentFault, problemOf, subjectOf } from './problem.ts';
import { RecordWriter } from './record-writer.ts';
import { type LinkEventLog, Retries } from './retries.ts';

export interface SandboxStateDeps {
  readonly journal: JournalWriter;
  readonly podNetns: Pick<PodNetns, 'identify' | 'carrier'>;
  readonly bootId: string;
  readonly observer: Observer;
  readonly linkEvents: LinkEventLog;
  readonly scheduler: Pick<Scheduler, 'run'>;
  readonly clock: Clock;
  readonly log: Log;
  /** Called when the record changes, or a retry becomes pending. */
  readonly onChange: (key: string) => void;
}

/** One sandbox in memory. Only the holder of its lock works on it. */
export class SandboxState {
  readonly writer: RecordWriter;
  readonly retries: Retries;
  readonly carriers: Carriers;
  readonly log: Log;
  /** What the next reconcile checks, besides comparing the desired state with the record. */
  readonly dirty = new Set<'links' | 'addresses'>();
  /** The `attached` records whose link the last check did not find, and whose repair could not begin. */
  readonly missingLinks = new Set<number>();
  /** By attachment: what its driver remarked at the last check. */
  readonly remarks = new Map<number, Remark>();
  /** By attachment: `lowestMtuBelow`. The dip may be over by the time that the link is checked. */
  readonly mtuDips = new Map<number, { readonly mtu: number }>();
  /** The Warnings of the last reconcile. */
  warnings: ReadonlySet<string> = new Set();
  /** Whether its ADD failed to attach its additional networks, and went on without them. */
  fellBack = false;
  /** When the work that holds the lock began. */
  #busySince = 0;
  /** When that work began, or last finished a call. */
  lastProgress = 0;
  readonly #deps: SandboxStateDeps;

  constructor(record: SandboxRecord, deps: SandboxStateDeps) {
    const { key, sandbox } = record;
    const onChange = (): void => deps.onChange(key);
    this.#deps = deps;
    this.beginWork();
    this.log = withFields(deps.log, { pod: qualifiedName(sandbox.pod), sandbox: sandbox.id.slice(0, 12) });
    this.writer = new RecordWriter(record, deps.journal, this.log, onChange);
    this.retries = new Retries(deps.clock, deps.linkEvents, onChange);
    this.carriers = new Carriers(deps.podNetns, deps.clock);
  }

  get record(): SandboxRecord {
    return this.writer.record;
  }

  /** Whether its ADD has committed. */
  get hasStarted(): boolean {
    return this.record.attachments.some(({ phase }) => COMMITTED.includes(phase));
  }

  /** The path of the network namespace, which may be gone. */
  get netns(): string {
    return this.record.sandbox.netns;
  }

  /** Whether that path still leads to the namespace that the record is about. */
  hasNetns(): boolean {
    const { bootId, netnsIdentity: own } = this.record;
    const found = bootId === this.#deps.bootId ? this.#deps.podNetns.identify(this.netns) : undefined;
    if (!found || !own) return false;
    return found.inode === own.inode && (own.cookie === undefined || found.cookie === own.cookie);
  }

  attachmentOf(spec: AttachmentSpec): Attachment {
    return { ...spec, sandbox: this.record.sandbox };
  }

  /** The secondary attachments that the Pod is meant to have, whether or not their links are there. */
  secondary(): AttachmentRecord[] {
    return this.writer.inPhase(...COMMITTED).filter(({ spec }) => !spec.primary);
  }

  beginWork(): void {
    this.#busySince = this.#deps.clock.now();
    this.lastProgress = this.#busySince;
  }

  /** Makes one call with an effect for an attachment, and names that attachment in any failure. */
  async call<T>(name: string, spec: AttachmentSpec, effect: () => Promise<T>): Promise<T> {
    const fields = { ...subjectOf(spec), call: name };
    this.log.debug(fields, 'call begins');
    try {
      const outcome = await this.#deps.scheduler.run(effect, this.#busySince, this.#lane());
      this.log.debug(fields, 'call done');
      return outcome;
    } catch (error) {
      throw new AttachmentFault(problemOf(spec, error));
    } finally {
      this.lastProgress = this.#deps.clock.now();
    }
  }

  /** Sandboxes start and end by the hundred, and work on a running one must not wait for all of those. */
  #lane(): Lane {
    return !this.record.deleted && this.hasStarted ? 'live' : 'bulk';
  }

  /** Logs it, and has it become an Event. */
  notify(notice: Notice): void {
    const { type, reason, message, about } = notice;
    const fields = { interface: about?.interface, network: about?.network, reason };
    if (type === 'Normal') this.log.info(fields, message);
    else this.log.warn(fields, message);
    this.#deps.observer.notify(this.record.sandbox, notice);
  }
}
