import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import { entries } from '../../../linux/sysfs.ts';
import { Fault, messageOf } from '../../../model/fault.ts';
import type { Log } from '../../../runtime/log.ts';
import { same } from '../../../model/equality.ts';
import { parseOrFault } from '../../../model/schema.ts';
import { Layout } from '../layout.ts';

/** All that is needed to make a node's interface with no API server. */
const NetworkRecord = z.object({
  version: z.literal(1),
  name: z.string(),
  revision: z.string(),
  layout: Layout,
  address: z.string(),
  mac: z.string(),
  kubeVirtNamespace: z.string().optional(),
  /** The link whose `arp_filter` was off, and is to be again. */
  arpFiltered: z.string().optional(),
});
export type NetworkRecord = Readonly<z.infer<typeof NetworkRecord>>;

/** One file for each network, replaced atomically. One that cannot be read is made again from the cluster. */
export class Records {
  readonly #folder: string;
  readonly #records = new Map<string, NetworkRecord>();

  constructor(folder: string, log: Log) {
    this.#folder = folder;
    for (const file of entries(folder).filter((name) => !name.startsWith('.'))) {
      try {
        const value: unknown = JSON.parse(readFileSync(join(folder, file), 'utf8'));
        const record = parseOrFault(NetworkRecord, value, 'JournalFailed');
        this.#records.set(record.name, record);
      } catch (error) {
        log.warn(
          { file: join(folder, file), cause: messageOf(error) },
          "cannot read a system network's record",
        );
      }
    }
  }

  get(name: string): NetworkRecord | undefined {
    return this.#records.get(name);
  }

  names(): string[] {
    return [...this.#records.keys()];
  }

  write(record: NetworkRecord): void {
    if (same(record, this.#records.get(record.name))) return;
    const draft = join(this.#folder, '.new');
    try {
      mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
      writeFileSync(draft, JSON.stringify(record), { mode: 0o600, flush: true });
      renameSync(draft, join(this.#folder, record.name));
    } catch (error) {
      const why = `cannot write to ${this.#folder} (${messageOf(error)})`;
      throw new Fault('JournalFailed', `${why}; make room on that disk, or mend it`, { cause: error });
    }
    this.#records.set(record.name, record);
  }

  remove(name: string): void {
    rmSync(join(this.#folder, name), { force: true });
    this.#records.delete(name);
  }
}
