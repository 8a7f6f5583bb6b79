// The leases of a sandbox whose record is lost, as after a reboot with a wiped state folder.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { type Ip, parseIp } from '../../model/ip.ts';
import { exists } from '../../runtime/files.ts';
import { inTurns } from '../../runtime/scheduler.ts';
import { LeaseFolder } from './lease-folder.ts';
import type { HostFiles } from './source.ts';

/** Only the record knew of another `dataDir`. */
const USUAL_DATA_DIR = '/var/lib/cni/networks';

export class UnrecordedLeases {
  readonly #files: HostFiles;
  /**
   * By folder and address: the sandbox in each file, as first read. After a reboot every DEL would otherwise read
   * every file. One that is written again meanwhile is a recorded sandbox's.
   */
  readonly #owners = new Map<string, Map<string, string | undefined>>();

  constructor(files: HostFiles) {
    this.#files = files;
  }

  /** For the runtime's DEL. The primary network's lease is left to that network's own DEL, which follows. */
  async release(sandbox: string, primary: string): Promise<void> {
    const parent = this.#files.locate(USUAL_DATA_DIR);
    if (!exists(parent)) return;
    for (const entry of readdirSync(parent, { withFileTypes: true })) {
      if (!entry.isDirectory() || entry.name === primary) continue;
      const path = join(parent, entry.name);
      const folder = new LeaseFolder(path);
      const own = await this.#leasesOf(sandbox, path);
      // A runtime repeats its DELs, and those must not wait for every network's lock.
      if (own.length === 0) continue;
      await this.#files.withLock(join(path, 'lock'), () => {
        for (const ip of own) if (folder.ownerOf(ip)?.sandbox === sandbox) folder.free(ip);
      });
    }
  }

  async #leasesOf(sandbox: string, path: string): Promise<Ip[]> {
    const owners = this.#owners.get(path) ?? new Map<string, string | undefined>();
    this.#owners.set(path, owners);
    const names = new Set(readdirSync(path));
    for (const name of owners.keys()) if (!names.has(name)) owners.delete(name);
    const unread = [...names].filter((name) => !owners.get(name));
    await inTurns(unread, (name) => {
      // Another DEL may have read it meanwhile.
      const ip = owners.get(name) ? undefined : parseIp(name);
      if (ip) owners.set(name, new LeaseFolder(path).ownerOf(ip)?.sandbox);
    });
    return [...names].flatMap((name) => (owners.get(name) === sandbox && parseIp(name)) || []);
  }
}
