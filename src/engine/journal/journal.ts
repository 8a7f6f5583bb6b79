import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { mkdir, readdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import pRetry from 'p-retry';
import { Fault, messageOf } from '../../model/fault.ts';
import { replaceFile } from '../../runtime/files.ts';
import { type Log, silentLog } from '../../runtime/log.ts';
import { Scheduler } from '../../runtime/scheduler.ts';
import { SandboxRecord } from '../../model/record.ts';
import { isObject, parseOrFault } from '../../model/schema.ts';
import { append, lastLine, replace, syncFile, syncFolder } from './file.ts';
import { fromFormat1 } from './format-1.ts';
import { linesOf, split } from './parts.ts';

export interface DamagedRecord {
  /** Where it is now. */
  readonly file: string;
  readonly cause: string;
}

/** A file that has grown past this, and past four records, is written afresh. */
const ROOM_BYTES = 32 * 1024;

interface Written {
  readonly size: number;
  /** Of the parts that the file has. */
  readonly digests: readonly string[];
}

const FULL: Written = { size: Infinity, digests: [] };

/**
 * An `intent` has reached the disk on return, so an effect that outlives a reboot may follow.
 * A `background` write is on its way there. It will do before effects that end with the boot, or that are found with no record.
 * After `progress`, a power cut may bring back an earlier record, back to the last intent, but never half of one.
 */
export type Durability = 'intent' | 'background' | 'progress';

export type JournalWriter = Pick<Journal, 'write' | 'remove'>;

/** An error such as EIO or EMFILE says nothing about the file, and to go on without it would lose its teardown. */
async function readRecordFile(path: string): Promise<string> {
  try {
    return await pRetry(() => readFileSync(path, 'utf8'), { retries: 4, minTimeout: 50 });
  } catch (error) {
    const why = `${path} cannot be read (${messageOf(error)})`;
    throw new Fault('JournalFailed', `${why}; repair the disk, or move the file away and recreate its Pod`, {
      cause: error,
    });
  }
}

/** One file for each sandbox, with a line for each write. Calls for one key must not overlap. */
export class Journal {
  readonly #folder: string;
  /** By key, for the files that exist. One that may end in half a line counts as full. */
  readonly #files = new Map<string, Written>();
  /** By key: the syncs of its background writes. */
  readonly #syncing = new Map<string, Promise<unknown>>();
  readonly #outlivesBoot: boolean;
  readonly #log: Log;

  /** Where the folder ends with the boot, a file that is written afresh is not synced. */
  constructor(folder: string, { outlivesBoot = true, log = silentLog } = {}) {
    this.#log = log;
    this.#outlivesBoot = outlivesBoot;
    this.#folder = folder;
  }

  /**
   * A record that cannot be understood is renamed to `*.damaged`, and the rest still load. `parsed` spares a
   * second journal the work for the records that the first one has too.
   */
  async load(
    parsed = new Map<string, SandboxRecord>(),
  ): Promise<{ records: SandboxRecord[]; damaged: DamagedRecord[] }> {
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    const scheduler = new Scheduler();
    const records: SandboxRecord[] = [];
    const damaged: DamagedRecord[] = [];
    for (const name of await readdir(this.#folder)) {
      const path = join(this.#folder, name);
      if (name.endsWith('.new')) await rm(path, { force: true });
      if (!name.endsWith('.json')) continue;
      const text = await scheduler.run(() => readRecordFile(path));
      try {
        // What a power cut leaves of a first write, which nothing has acted on.
        if (text.replaceAll('\0', '') === '') await rm(path);
        else {
          const last = text.slice(text.lastIndexOf('\n', text.length - 2) + 1);
          const digest = hash('sha256', name + last, 'base64');
          const record = parsed.get(digest) ?? this.#parse(text, path);
          parsed.set(digest, record);
          records.push(record);
        }
      } catch (error) {
        if (error instanceof Fault && error.reason === 'JournalTooNew') throw error;
        const file = await rename(path, `${path}.damaged`).then(
          () => `${path}.damaged`,
          () => path,
        );
        damaged.push({ file, cause: messageOf(error) });
      }
    }
    for (const { key } of records) this.#files.set(key, FULL);
    return { records, damaged };
  }

  async write(record: SandboxRecord, durability: Durability, { line, parts } = split(record)): Promise<void> {
    const { key } = record;
    const path = this.#pathOf(key);
    if (durability === 'intent' && this.#syncing.has(key)) await this.#syncing.get(key);
    const file = this.#files.get(key);
    const needed = parts.reduce((sum, { bytes }) => sum + bytes, Buffer.byteLength(line));
    const kept = file && file.size <= Math.max(ROOM_BYTES, 4 * needed) ? file : undefined;
    const text = linesOf(parts.filter(({ digest }) => !kept?.digests.includes(digest))) + line;
    this.#files.set(key, FULL);
    try {
      if (kept) await append(path, kept.size, text, durability === 'intent');
      else if (this.#outlivesBoot && (file || durability !== 'background')) await replace(path, text, !!file);
      else replaceFile(path, text, { flush: false });
      const digests = [...new Set([...(kept?.digests ?? []), ...parts.map(({ digest }) => digest)])];
      this.#files.set(key, { size: (kept?.size ?? 0) + Buffer.byteLength(text), digests });
      if (durability === 'background') this.#syncAside(key, !file);
    } catch (error) {
      const why = `the journal in ${this.#folder} cannot be written (${messageOf(error)})`;
      throw new Fault('JournalFailed', `${why}; make room on that disk, or repair it`, { cause: error });
    }
  }

  /** Synced, since a record that came back would be torn down again, perhaps on a device with a new owner. */
  async remove(key: string): Promise<void> {
    if (!this.#files.has(key)) return;
    await rm(this.#pathOf(key), { force: true });
    await syncFolder(this.#folder);
    this.#files.delete(key);
  }

  /** After a failure the next write makes the file afresh, and fails if the disk still does. */
  #syncAside(key: string, isNew: boolean): void {
    const syncs = [syncFile(this.#pathOf(key)), ...(isNew ? [syncFolder(this.#folder)] : [])];
    const syncing = Promise.all([...syncs, Promise.resolve(this.#syncing.get(key))])
      .catch((error: unknown) => {
        if (!this.#files.has(key)) return;
        this.#log.warn({ file: this.#pathOf(key), cause: messageOf(error) }, 'cannot sync a journal record');
        this.#files.set(key, FULL);
      })
      .finally(() => this.#syncing.get(key) === syncing && this.#syncing.delete(key));
    this.#syncing.set(key, syncing);
  }

  #pathOf(key: string): string {
    return join(this.#folder, `${encodeURIComponent(key)}.json`);
  }

  #parse(text: string, path: string): SandboxRecord {
    const value = lastLine(text);
    if (isObject(value) && typeof value['version'] === 'number' && value['version'] > 2) {
      throw new Fault(
        'JournalTooNew',
        `${path} is in format ${value['version']}; run the release that wrote it`,
      );
    }
    const record = parseOrFault(
      SandboxRecord,
      isObject(value) && value['version'] === 1 ? fromFormat1(value) : value,
      'JournalFailed',
    );
    if (this.#pathOf(record.key) !== path)
      throw new Fault('JournalFailed', "it holds another sandbox's record");
    return record;
  }
}
