import { mkdirSync, readdirSync, rmSync, watch } from 'node:fs';
import { join } from 'node:path';
import type { NetworkConfig, PluginConfig } from '../model/attachment.ts';
import { isAtLeast } from '../model/cni-version.ts';
import { messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import { PLUGIN_TYPE } from '../model/names.ts';
import { same } from '../model/equality.ts';
import { isObject } from '../model/schema.ts';
import { isMultiplexer, readConfigFiles } from './config-files.ts';
import { installFile } from './shim-install.ts';

/** It must sort before `00-multus.conf`. */
export const OWN_CONFIG = '00-0-patchbay.conflist';

const DEBOUNCE_MS = 50;
const RESCAN_MS = 30_000;
/** The wait before each restore in a row, so that a fight with another program dies down. */
const RESTORE_WAITS_MS = [0, 1000, 5000, 60_000, 300_000, 600_000];
const FIGHT_OVER_MS = 1_800_000;

/** It has the primary's version, which the runtime is known to speak, and then whatever others have appended. */
function ownConfig(primary: NetworkConfig, appended: readonly PluginConfig[]): NetworkConfig {
  const declared = primary.plugins.flatMap(({ capabilities }) =>
    isObject(capabilities) ? Object.entries(capabilities) : [],
  );
  const capabilities = {
    portMappings: true,
    bandwidth: true,
    ...Object.fromEntries(declared.filter(([, on]) => on === true)),
  };
  const cniVersion = isAtLeast(primary.cniVersion, '0.3.1') ? primary.cniVersion : '0.3.1';
  return { cniVersion, name: PLUGIN_TYPE, plugins: [{ type: PLUGIN_TYPE, capabilities }, ...appended] };
}

/** Hands the node back to the next config, after an earlier agent was its primary CNI. */
export function withdrawOwnConfig(folder: string): void {
  rmSync(join(folder, OWN_CONFIG), { force: true });
}

export interface ConfigFolderOptions {
  readonly log: Log;
  readonly signal: AbortSignal;
  /** Told when Pods may bypass Patchbay, and why. */
  readonly onBypass: (cause: string) => void;
  /** Called after each look at the folder. */
  readonly onRefresh?: () => void;
}

/** The runtime's config folder: finds the primary network in it, and keeps Patchbay's own config there. */
export class ConfigFolder {
  readonly #folder: string;
  readonly #options: ConfigFolderOptions;
  #primary: NetworkConfig | undefined;
  #lastPrimary: NetworkConfig | undefined;
  #state: 'unwritten' | 'written' | 'waiting' = 'unwritten';
  #writtenFor: NetworkConfig | undefined;
  #restores = { count: 0, at: -Infinity };
  #reported = new Set<string>();
  #bypassCause: string | undefined;
  #outranked = false;

  constructor(folder: string, options: ConfigFolderOptions) {
    this.#folder = folder;
    this.#options = options;
    mkdirSync(folder, { recursive: true });
    this.#scan();
  }

  get primary(): NetworkConfig | undefined {
    return this.#primary;
  }

  /** For DEL, which should still work while the primary CNI is being replaced. */
  get lastPrimary(): NetworkConfig | undefined {
    return this.#lastPrimary;
  }

  /** Why Pods last could bypass Patchbay, if that was seen. */
  get bypassCause(): string | undefined {
    return this.#bypassCause;
  }

  /** Why new Pods do not come to Patchbay now. */
  get problem(): string | undefined {
    if (this.#outranked || this.#state === 'waiting') return this.#bypassCause;
    if (!this.#primary) return `${this.#folder} has no primary network; install one, or check the preset`;
    return this.#state === 'written' ? undefined : `${OWN_CONFIG} cannot be written; see the agent's log`;
  }

  /** Writes Patchbay's config as soon as there is a primary network, and follows the folder from then on. */
  serve(): void {
    const soon = setTimeout(() => this.#refresh(), DEBOUNCE_MS).unref();
    watch(this.#folder, { signal: this.#options.signal }, () => soon.refresh());
    setInterval(() => this.#refresh(), RESCAN_MS).unref();
    this.#refresh();
  }

  #refresh(): void {
    const { signal, log } = this.#options;
    if (signal.aborted) return;
    try {
      this.#scan();
      this.#keepOwn();
    } catch (error) {
      log.error({ folder: this.#folder, cause: messageOf(error) }, 'cannot keep the CNI config');
    }
    this.#options.onRefresh?.();
  }

  #scan(): void {
    const { log } = this.#options;
    const files = readConfigFiles(this.#folder).filter(({ name }) => name !== OWN_CONFIG);
    const found = files.find(({ config }) => config && !isMultiplexer(config));
    const reported = new Set<string>();
    for (const file of files.filter(({ name }) => !found || name <= found.name)) {
      const ahead = file.name < OWN_CONFIG;
      const note = file.config
        ? `${file.name} sorts before ${OWN_CONFIG}, so the runtime uses it instead; rename it`
        : `${file.name} is skipped: ${file.error}`;
      if (file.config && !ahead) continue;
      reported.add(note);
      if (this.#reported.has(note)) continue;
      if (file.config) this.#bypassed(note);
      else log.warn({ folder: this.#folder }, note);
    }
    this.#reported = reported;
    this.#outranked = files.some(({ name, config }) => config && name < OWN_CONFIG);
    if (!same(found?.config, this.#primary))
      log.info({ file: found?.name ?? null }, 'the primary network changed');
    this.#primary = found?.config;
    this.#lastPrimary = found?.config ?? this.#lastPrimary;
  }

  /** A service mesh chains its own plugin onto the first config, and would put it back if it were removed. */
  #keepOwn(): void {
    if (!this.#primary || this.#state === 'waiting') return;
    const own = readConfigFiles(this.#folder).find(({ name }) => name === OWN_CONFIG)?.config;
    const whole = own?.plugins[0]?.type === PLUGIN_TYPE;
    if (this.#state === 'written' && !whole) return this.#restoreLater();
    const wanted = ownConfig(this.#primary, whole ? own.plugins.slice(1) : []);
    if (!same(own, wanted) && (this.#state === 'unwritten' || !same(this.#writtenFor, this.#primary))) {
      installFile(join(this.#folder, OWN_CONFIG), `${JSON.stringify(wanted, null, 2)}\n`, 0o644);
    }
    this.#state = 'written';
    this.#writtenFor = this.#primary;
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
      this.#refresh();
    }, wait).unref();
  }

  #bypassed(cause: string): void {
    this.#bypassCause = cause;
    this.#options.log.warn({ folder: this.#folder }, cause);
    this.#options.onBypass(cause);
  }
}
