import { mkdirSync, readdirSync, rmSync, watch } from 'node:fs';
import { join } from 'node:path';
import { CNI_VERSIONS } from '../model/cni-version.ts';
import { same } from '../model/equality.ts';
import { messageOf } from '../model/fault.ts';
import { quote } from '../model/text.ts';
import type { Log } from '../runtime/log.ts';
import { type ConfigFile, type ConfigList, readConfigFiles } from './config-files.ts';
import { composeOwnConfig, findPrimary, holdsPatchbay, OWN_CONFIG, planHandBack } from './own-config.ts';
import { installFile } from './shim-install.ts';

const DEBOUNCE_MS = 50;
const RESCAN_MS = 30_000;
/** The wait before each restore in a row, so that a fight with another program dies down. */
const RESTORE_WAITS_MS = [0, 1000, 5000, 60_000, 300_000, 600_000];
const FIGHT_OVER_MS = 1_800_000;

function writeConfig(folder: string, { name, mode, list }: ConfigFile): void {
  installFile(join(folder, name), `${JSON.stringify(list, null, 2)}\n`, mode);
}

/** Takes Patchbay out of the runtime's config folder, and out of the copies that chainers made of its config. */
export function withdrawOwnConfig(folder: string, log: Log): void {
  const { edits, orphans } = planHandBack(readConfigFiles(folder).files);
  // Patchbay's own file is last, so that the runtime never loads a copy that still has Patchbay.
  for (const { file, list } of edits.toReversed()) {
    if (list) writeConfig(folder, { ...file, list });
    else rmSync(join(folder, file.name));
  }
  if (orphans.length === 0) return;
  const fields = { file: join(folder, OWN_CONFIG), plugins: orphans };
  log.warn(fields, 'this file stays for other plugins; delete it, and then restart what installed them');
}

export interface ConfigFolderOptions {
  readonly log: Log;
  readonly signal: AbortSignal;
  /** Told when Pods may bypass Patchbay, and why. */
  readonly onBypass: (cause: string) => void;
  /** PatchbayConfig's `clusterNetwork`. */
  readonly chosen?: () => string | undefined;
  /** Called after each look at the folder. */
  readonly onRefresh?: () => void;
}

/** The runtime's config folder: finds the primary network in it, and keeps Patchbay's own config there. */
export class ConfigFolder {
  readonly #folder: string;
  readonly #options: ConfigFolderOptions;
  #primary: ConfigFile | undefined;
  /** As it was last seen or written. It keeps other programs' members while the file is gone. */
  #own: ConfigList | undefined;
  #state: 'unwritten' | 'written' | 'waiting' = 'unwritten';
  #restores = { count: 0, at: -Infinity };
  #reported = new Set<string>();
  #bypassCause: string | undefined;
  #outranked = false;
  #skipped: string[] = [];
  #outOfReach: string | undefined;

  constructor(folder: string, options: ConfigFolderOptions) {
    this.#folder = folder;
    this.#options = options;
    mkdirSync(folder, { recursive: true });
    this.#scan();
  }

  get primary(): ConfigList | undefined {
    return this.#primary?.list;
  }

  get own(): ConfigList | undefined {
    return this.#own;
  }

  /** Why Pods last could bypass Patchbay, if that was seen. */
  get bypassCause(): string | undefined {
    return this.#bypassCause;
  }

  /** Why new Pods do not come to Patchbay now. */
  get problem(): string | undefined {
    if (this.#outranked || this.#state === 'waiting') return this.#bypassCause;
    if (this.#outOfReach)
      return `${this.#outOfReach} is a link to a file that the agent cannot see; put the file itself there, or remove the link`;
    const chosen = this.#options.chosen?.();
    if (!this.#primary && chosen !== undefined)
      return `${this.#folder} has no network or file ${quote(chosen)}; put it there, or change clusterNetwork in the PatchbayConfig`;
    if (!this.#primary)
      return `${this.#folder} has no primary network; ${this.#skipped[0] ?? 'install one, or check the preset'}`;
    if (!this.#speaksPrimarys())
      return `the cniVersion of ${this.#primary.name} is not one of ${CNI_VERSIONS.join(', ')}; upgrade Patchbay`;
    return this.#state === 'written' ? undefined : `${OWN_CONFIG} cannot be written; see the agent's log`;
  }

  /** Writes Patchbay's config as soon as there is a primary network, and follows the folder from then on. */
  serve(): void {
    const soon = setTimeout(() => this.refresh(), DEBOUNCE_MS).unref();
    watch(this.#folder, { signal: this.#options.signal }, () => soon.refresh());
    setInterval(() => this.refresh(), RESCAN_MS).unref();
    this.refresh();
  }

  refresh(): void {
    const { signal, log } = this.#options;
    if (signal.aborted) return;
    try {
      this.#keepOwn(this.#scan());
    } catch (error) {
      log.error({ folder: this.#folder, cause: messageOf(error) }, 'cannot keep the CNI config');
    }
    this.#options.onRefresh?.();
  }

  #scan(): ConfigFile[] {
    const { log } = this.#options;
    const { files, broken } = readConfigFiles(this.#folder);
    const readable = findPrimary(files, this.#options.chosen?.());
    const isEarlier = ({ name }: { name: string }): boolean =>
      name !== OWN_CONFIG && (!readable || name < readable.name);
    // To copy a later file would move the node's Pods to another network.
    this.#outOfReach = broken.filter(isEarlier).find(({ isOutOfReach }) => isOutOfReach)?.name;
    const primary = this.#outOfReach ? undefined : readable;
    const ahead = files
      .filter(({ name, list }) => name < OWN_CONFIG && !holdsPatchbay(list))
      .map(({ name }) => `${name} sorts before ${OWN_CONFIG}, so the runtime uses it instead; rename it`);
    const skipped = [...broken, ...files.flatMap(({ name, flaw }) => (flaw ? [{ name, cause: flaw }] : []))]
      .filter(isEarlier)
      .map(({ name, cause }) => `${name} is skipped: ${cause}`);
    for (const note of ahead) if (!this.#reported.has(note)) this.#bypassed(note);
    for (const note of skipped) if (!this.#reported.has(note)) log.warn({ folder: this.#folder }, note);
    this.#reported = new Set([...ahead, ...skipped]);
    this.#skipped = skipped;
    this.#outranked = ahead.length > 0;
    if (!same(primary, this.#primary))
      log.info({ file: primary?.name ?? null }, 'the primary network changed');
    this.#primary = primary;
    return files;
  }

  /** A runtime that has a version in common with the config picks the newest. */
  #speaksPrimarys(): boolean {
    const { cniVersion, cniVersions } = this.primary ?? { cniVersion: undefined, cniVersions: undefined };
    return [cniVersion || '0.1.0', cniVersions]
      .flat()
      .some((one) => typeof one === 'string' && CNI_VERSIONS.includes(one));
  }

  #keepOwn(files: readonly ConfigFile[]): void {
    if (this.#state === 'waiting') return;
    const found = files.find(({ name }) => name === OWN_CONFIG);
    if (this.#state === 'written' && !(found && holdsPatchbay(found.list))) return this.#restoreLater();
    if (found && (holdsPatchbay(found.list) || !this.#own)) this.#own = found.list;
    const primary = this.#speaksPrimarys() ? this.#primary : undefined;
    if (!primary) {
      // The runtime must see that the node has no network, as it would without Patchbay.
      rmSync(join(this.#folder, OWN_CONFIG), { force: true });
      this.#state = 'unwritten';
      return;
    }
    const list = composeOwnConfig(primary, files, this.#own);
    if (!same(found?.list, list) || found?.mode !== primary.mode)
      writeConfig(this.#folder, { name: OWN_CONFIG, mode: primary.mode, list });
    this.#own = list;
    this.#state = 'written';
  }

  #restoreLater(): void {
    const count = performance.now() - this.#restores.at > FIGHT_OVER_MS ? 0 : this.#restores.count;
    const wait = RESTORE_WAITS_MS[Math.min(count, RESTORE_WAITS_MS.length - 1)] ?? 0;
    this.#restores = { count: count + 1, at: performance.now() };
    const renamed = readdirSync(this.#folder).find((name) => name.startsWith(OWN_CONFIG));
    const hint = renamed?.endsWith('.cilium_bak') ? " (set Cilium's cni.exclusive to false)" : '';
    const action =
      renamed === OWN_CONFIG
        ? `overwrote ${OWN_CONFIG}`
        : renamed
          ? `renamed ${OWN_CONFIG} to ${renamed}`
          : `deleted ${OWN_CONFIG}`;
    const cause = `another program ${action}${hint}`;
    this.#bypassed(`${cause}; it is restored ${wait === 0 ? 'at once' : `in ${wait / 1000} s`}`);
    this.#state = 'waiting';
    setTimeout(() => {
      this.#state = 'unwritten';
      this.refresh();
    }, wait).unref();
  }

  #bypassed(cause: string): void {
    this.#bypassCause = cause;
    this.#options.log.warn({ folder: this.#folder }, cause);
    this.#options.onBypass(cause);
  }
}
