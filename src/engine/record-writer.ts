import { Fault, messageOf } from '../model/fault.ts';
import type { AttachmentFields, AttachmentRecord, Phase, SandboxRecord } from '../model/record.ts';
import type { Log } from '../runtime/log.ts';
import type { Durability, JournalWriter } from './journal/journal.ts';
import { moved, recordIn } from './phases.ts';

export interface Move {
  readonly id: number;
  readonly to: Phase;
  readonly fields?: Partial<AttachmentFields>;
}

export function allTo(to: Phase, records: readonly { readonly id: number }[]): Move[] {
  return records.map(({ id }) => ({ id, to }));
}

/** The only writer of a sandbox's record, in memory and in the journal. Attachments are named by their `id`. */
export class RecordWriter {
  #record: SandboxRecord;
  #lastId: number;
  readonly #journal: JournalWriter;
  readonly #log: Log;
  readonly #onChange: () => void;

  constructor(record: SandboxRecord, journal: JournalWriter, log: Log, onChange: () => void) {
    this.#record = record;
    this.#lastId = Math.max(0, ...record.attachments.map(({ id }) => id));
    this.#journal = journal;
    this.#log = log;
    this.#onChange = onChange;
  }

  get record(): SandboxRecord {
    return this.#record;
  }

  get(id: number): AttachmentRecord {
    const found = this.#record.attachments.find((one) => one.id === id);
    if (!found) throw new Fault('InternalError', `the sandbox has no attachment ${id}`);
    return found;
  }

  inPhase(...phases: readonly Phase[]): AttachmentRecord[] {
    return this.#record.attachments.filter(({ phase }) => phases.includes(phase));
  }

  updateSandbox(fields: Partial<Omit<SandboxRecord, 'attachments'>>): void {
    this.#record = { ...this.#record, ...fields };
  }

  /** Adds an attachment at the end, or after the one that it is to replace. */
  insert(phase: Phase, fields: Omit<AttachmentFields, 'id'>, afterId?: number): AttachmentRecord {
    const record = recordIn(phase, { ...fields, id: ++this.#lastId });
    const all = this.#record.attachments;
    const at = afterId === undefined ? all.length : all.indexOf(this.get(afterId)) + 1;
    this.#set(all.toSpliced(at, 0, record));
    return record;
  }

  update(id: number, fields: Partial<AttachmentFields>): void {
    const updated = (one: AttachmentRecord) =>
      one.id === id ? recordIn(one.phase, { ...one, ...fields }) : one;
    this.#set(this.#record.attachments.map(updated));
  }

  drop(id: number): void {
    this.#set(this.#record.attachments.filter((one) => one.id !== id));
  }

  /** In memory only. It is for moves that a restart would make again. */
  move(...moves: readonly Move[]): void {
    if (moves.length > 0) this.#set(this.#after(moves));
  }

  /** Makes the moves in one journal write, or not at all. */
  async commit(moves: readonly Move[], durability: Durability): Promise<void> {
    const attachments = this.#after(moves);
    await this.#write({ ...this.#record, attachments }, durability);
    this.#set(attachments);
  }

  save(durability: Durability): Promise<void> {
    return this.#write(this.#record, durability);
  }

  /** For teardown, which must finish on a full disk too, and which is safe to repeat after a crash. */
  async trySave(): Promise<void> {
    await this.save('progress').catch((error: unknown) => {
      this.#log.error({ cause: messageOf(error) }, 'going on without the journal');
    });
  }

  async #write(record: SandboxRecord, durability: Durability): Promise<void> {
    await this.#journal.write(record, durability);
    this.#log.debug({ call: `journal ${durability}` }, 'call done');
  }

  #after(moves: readonly Move[]): AttachmentRecord[] {
    return this.#record.attachments.map((one) => {
      const move = moves.find(({ id }) => id === one.id);
      return move ? moved(one, move.to, move.fields) : one;
    });
  }

  #set(attachments: readonly AttachmentRecord[]): void {
    this.#record = { ...this.#record, attachments };
    this.#onChange();
  }
}
