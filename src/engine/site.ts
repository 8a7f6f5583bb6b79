import pLimit from 'p-limit';
import { type Attachment, qualifiedName } from '../model/attachment.ts';
import { asFault, Fault, messageOf } from '../model/fault.ts';
import type { Problem } from '../model/plan.ts';
import type { AttachmentRecord, IndexedFields, Phase, SandboxRecord } from '../model/record.ts';
import { describeRemark } from '../model/status.ts';
import type { LinkChanges } from './link-changes.ts';
import type { Notice, Parts } from './parts.ts';
import { Retries } from './retries.ts';

function aboutOf({ spec }: Pick<AttachmentRecord, 'spec'>): { interface: string; network: string } {
  return { interface: spec.interface, network: qualifiedName(spec.network) };
}

/** A failure that is known to be one attachment's. */
export class AttachmentFault extends Fault {
  readonly problem: Problem;

  constructor(subject: Pick<AttachmentRecord, 'spec'>, error: unknown) {
    const fault = asFault(error);
    const problem = { ...aboutOf(subject), fault };
    super(fault.reason, describeProblem(problem), { cause: fault, awaitsLink: fault.awaitsLink });
    this.problem = problem;
  }
}

export function describeProblem({ fault, ...subject }: Problem): string {
  return describeRemark({ ...subject, reason: fault.reason, message: fault.message, ready: false });
}

/** What the sandboxes of one engine share. */
export interface Neighbourhood {
  readonly records: () => Iterable<Readonly<SandboxRecord>>;
  readonly linkChanges: LinkChanges;
  readonly reindex: (site: Site) => void;
}

/** One sandbox in memory. All work on it holds `lock`. */
export class Site {
  readonly record: SandboxRecord;
  readonly parts: Parts;
  readonly lock = pLimit(1);
  /** When the work that holds `lock` began. */
  busySince = 0;
  readonly retries: Retries;
  /** What the next pass looks at, besides the difference between the wanted and the journal. */
  readonly doubts = new Set<'links' | 'addresses'>();
  /** Attachments whose link the last check did not find, and whose repair could not even begin. */
  readonly absent = new WeakSet<AttachmentRecord>();
  readonly #neighbourhood: Neighbourhood;

  constructor(record: SandboxRecord, parts: Parts, neighbourhood: Neighbourhood) {
    this.record = record;
    this.parts = parts;
    this.#neighbourhood = neighbourhood;
    this.retries = new Retries(neighbourhood.linkChanges, () => this.reindex());
  }

  /** The namespace's path, or undefined if that no longer leads to the namespace that the record is about. */
  netns(): string | undefined {
    const { sandbox, bootId, netnsIdentity, netnsCookie } = this.record;
    const found = bootId === this.parts.bootId ? this.parts.podNetns.identify(sandbox.netns) : undefined;
    if (!found || found.inode !== netnsIdentity) return undefined;
    return netnsCookie === undefined || found.cookie === netnsCookie ? sandbox.netns : undefined;
  }

  attachmentOf({ spec }: Pick<AttachmentRecord, 'spec'>): Attachment {
    return { ...spec, sandbox: this.record.sandbox };
  }

  inPhase(...phases: Phase[]): AttachmentRecord[] {
    return this.record.attachments.filter(({ phase }) => phases.includes(phase));
  }

  /** The secondary attachments that the Pod is meant to have, whether or not their links are there. */
  standing(): AttachmentRecord[] {
    return this.inPhase('attached', 'unplugging', 'unplugged').filter(({ primary }) => !primary);
  }

  reindex(): void {
    this.#neighbourhood.reindex(this);
  }

  update(record: AttachmentRecord, fields: IndexedFields): void {
    Object.assign(record, fields);
    this.reindex();
  }

  /** Runs one effect for an attachment, and names that attachment in any failure. */
  async step<T>(
    name: string,
    subject: Pick<AttachmentRecord, 'spec'>,
    effect: () => T | Promise<T>,
  ): Promise<T> {
    const fields = { ...this.logFields(), ...aboutOf(subject), step: name };
    this.parts.log.debug(fields, 'step begins');
    try {
      const outcome = await this.parts.scheduler.run(effect, this.busySince);
      this.parts.log.debug(fields, 'step done');
      return outcome;
    } catch (error) {
      throw error instanceof AttachmentFault ? error : new AttachmentFault(subject, error);
    }
  }

  async save(kind: 'intent' | 'progress'): Promise<void> {
    await this.parts.journal.write(this.record, kind);
    this.parts.log.debug({ ...this.logFields(), step: `journal ${kind}` }, 'step done');
  }

  /** Moves records to new phases in one journal write, or not at all. */
  async advance(
    moves: readonly (readonly [AttachmentRecord, Phase])[],
    kind: 'intent' | 'progress',
  ): Promise<void> {
    const before = moves.map(([record]) => [record, record.phase] as const);
    for (const [record, phase] of moves) record.phase = phase;
    try {
      await this.save(kind);
    } catch (error) {
      for (const [record, phase] of before) record.phase = phase;
      throw error;
    }
  }

  /** For teardown, which must finish on a full disk too, and which is safe to repeat after a crash. */
  async trySave(): Promise<void> {
    await this.save('progress').catch((error: unknown) => {
      this.parts.log.error({ ...this.logFields(), cause: messageOf(error) }, 'going on without the journal');
    });
  }

  /** Returns the holder, or undefined once the device is this attachment's. */
  reserve(taker: AttachmentRecord, device: string): string | undefined {
    for (const other of this.#neighbourhood.records()) {
      const yields = ({ phase }: AttachmentRecord): boolean =>
        other === this.record && (phase === 'unplugged' || phase === 'releasing');
      const holder = other.attachments.find(
        (one) => one !== taker && one.devices?.includes(device) && !yields(one),
      );
      if (holder) return `${qualifiedName(other.sandbox.pod)} ${holder.spec.interface}`;
    }
    taker.devices = [...new Set([...(taker.devices ?? []), device])];
    return undefined;
  }

  notify(notice: Notice, subject?: Pick<AttachmentRecord, 'spec'>): void {
    const about = subject ? aboutOf(subject) : notice.about;
    const fields = {
      ...this.logFields(),
      interface: about?.interface,
      network: about?.network,
      reason: notice.reason,
    };
    this.parts.log[notice.type === 'Normal' ? 'info' : 'warn'](fields, notice.message);
    this.parts.surroundings.notify(this.record, notice);
  }

  logFields(): object {
    return { pod: qualifiedName(this.record.sandbox.pod), sandbox: this.record.sandbox.id.slice(0, 12) };
  }
}
