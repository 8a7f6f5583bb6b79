import { mkdir, open, readdir, readFile, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Fault, messageOf } from '../model/fault.ts';
import { SandboxRecord } from '../model/record.ts';
import { isObject, parseOrFault } from '../model/schema.ts';

export interface DamagedRecord {
  /** Where it is now. */
  readonly file: string;
  readonly cause: string;
}

async function sync(path: string, content?: string): Promise<void> {
  const file = await open(path, content === undefined ? 'r' : 'w', 0o600);
  try {
    if (content !== undefined) await file.writeFile(content);
    await file.sync();
  } finally {
    await file.close();
  }
}

/** One file for each sandbox, replaced atomically. Calls for one key must not overlap. */
export class Journal {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** A record that cannot be understood is renamed to `*.damaged`, and the rest still load. */
  async load(): Promise<{ records: SandboxRecord[]; damaged: DamagedRecord[] }> {
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    const records: SandboxRecord[] = [];
    const damaged: DamagedRecord[] = [];
    for (const name of await readdir(this.#folder)) {
      const path = join(this.#folder, name);
      if (name.endsWith('.new')) await rm(path, { force: true });
      if (!name.endsWith('.json')) continue;
      try {
        records.push(this.#parse(await readFile(path, 'utf8'), path));
      } catch (error) {
        if (error instanceof Fault && error.reason === 'JournalTooNew') throw error;
        const file = await rename(path, `${path}.damaged`).then(
          () => `${path}.damaged`,
          () => path,
        );
        damaged.push({ file, cause: messageOf(error) });
      }
    }
    return { records, damaged };
  }

  /**
   * An `intent` has reached the disk on return, so an effect that outlives a reboot may follow.
   * After `progress`, a power cut may bring back the record before it, but never half of one.
   */
  async write(record: SandboxRecord, kind: 'intent' | 'progress'): Promise<void> {
    const path = this.#pathOf(record.key);
    try {
      await sync(`${path}.new`, JSON.stringify(record));
      await rename(`${path}.new`, path);
      if (kind === 'intent') await sync(this.#folder);
    } catch (error) {
      await rm(`${path}.new`, { force: true }).catch(() => {});
      const why = `the journal in ${this.#folder} cannot be written (${messageOf(error)})`;
      throw new Fault('JournalFailed', `${why}; make room on that disk, or mend it`, { cause: error });
    }
  }

  /** Synced, since a record that came back would be torn down again, perhaps on a device with a new owner. */
  async remove(key: string): Promise<void> {
    await rm(this.#pathOf(key), { force: true });
    await sync(this.#folder);
  }

  #pathOf(key: string): string {
    return join(this.#folder, `${encodeURIComponent(key)}.json`);
  }

  #parse(text: string, path: string): SandboxRecord {
    const value: unknown = JSON.parse(text);
    if (isObject(value) && typeof value['version'] === 'number' && value['version'] > 1) {
      throw new Fault(
        'JournalTooNew',
        `${path} is in format ${value['version']}; run the release that wrote it`,
      );
    }
    const record = parseOrFault(SandboxRecord, value, 'JournalFailed');
    if (this.#pathOf(record.key) !== path)
      throw new Fault('JournalFailed', "it holds another sandbox's record");
    return record;
  }
}
