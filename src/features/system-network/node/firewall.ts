import pLimit from 'p-limit';
import type { Host } from '../../../linux/host.ts';
import {
  deleteTable,
  fingerprintOf,
  isUnsupported,
  replaceTable,
  type Table,
  watchTables,
} from '../../../linux/nftables/tables.ts';
import { same } from '../../../model/equality.ts';
import { Fault, hasCode, messageOf } from '../../../model/fault.ts';
import type { Log } from '../../../runtime/log.ts';
import { tablesOf } from './firewall-rules.ts';
import { namesOf } from './naming.ts';

const NEEDS_MODULES = '; the kernel needs the modules nf_tables, nft_ct and nft_fib_inet';

export interface FirewallDeps {
  readonly host: Host;
  readonly log: Log;
  readonly signal: AbortSignal;
  /** The network's rules were changed by someone else, and could not be put back. */
  readonly onLost: (network: string) => void;
}

interface Installed {
  readonly table: string;
  readonly addresses: readonly string[];
  readonly fingerprints: readonly (string | undefined)[];
}

/** Keeps each network's nftables tables. They stay when the agent stops. */
export class Firewall {
  readonly #deps: FirewallDeps;
  readonly #installed = new Map<string, Installed>();
  /** Networks whose tables changed, and are waiting to be checked. */
  readonly #dirty = new Set<string>();
  readonly #serially = pLimit(1);
  #watching = false;

  constructor(deps: FirewallDeps) {
    this.#deps = deps;
  }

  /** Closes the network, and these addresses of the node, to Pods. Writes nothing if that is done. Throws a Fault. */
  async ensure(network: string, addresses: readonly string[]): Promise<void> {
    try {
      await this.#serially(() => this.#install(network, [...new Set(addresses)].toSorted()));
    } catch (error) {
      // The kernel answers ENOENT for a kind of expression that it lacks.
      const advice = isUnsupported(error) || hasCode(error, 'ENOENT') ? NEEDS_MODULES : '';
      const message = `Pods cannot be kept off the network, so the node has no address on it: ${messageOf(error)}${advice}`;
      throw new Fault('IsolationFailed', message, { cause: error });
    }
  }

  /** Idempotent. */
  remove(network: string): Promise<void> {
    return this.#serially(async () => {
      this.#installed.delete(network);
      for (const table of tablesOf(network, [])) await deleteTable(this.#deps.host, table);
    });
  }

  async #install(network: string, addresses: readonly string[]): Promise<void> {
    const { host, log, signal } = this.#deps;
    if (!this.#watching) watchTables(host, signal, (changed) => this.#onChange(changed));
    this.#watching = true;
    const tables = tablesOf(network, addresses);
    const known = this.#installed.get(network);
    if (known && same(known.addresses, addresses)) {
      if (tables.every((one, at) => fingerprintOf(host, one) === known.fingerprints[at])) return;
      log.warn({ network }, "a system network's nftables rules were changed or flushed; putting them back");
    }
    const fingerprints = [];
    for (const one of tables) fingerprints.push(await this.#write(one));
    const { table } = namesOf(network);
    this.#installed.set(network, { table, addresses, fingerprints });
    // A flush just after the write was reported before the network was known here.
    this.#onChange(table);
  }

  /** Returns the fingerprint. That of a table which is already gone again equals no later one. */
  async #write(table: Table): Promise<string | undefined> {
    try {
      await replaceTable(this.#deps.host, table);
    } catch (error) {
      // Some kernels are built without the family `arp`. Pods are kept out all the same.
      if (table.family === 'arp' && isUnsupported(error)) return undefined;
      throw error;
    }
    return fingerprintOf(this.#deps.host, table) ?? 'gone';
  }

  /** This does not wait for the network's reconcile, which may be waiting for the API server. */
  #onChange(changed: string | undefined): void {
    for (const [network, { table }] of this.#installed) {
      if (this.#dirty.has(network) || (changed !== undefined && changed !== table)) continue;
      this.#dirty.add(network);
      this.#serially(async () => {
        this.#dirty.delete(network);
        const known = this.#installed.get(network);
        if (known && !this.#deps.signal.aborted) await this.#install(network, known.addresses);
      }).catch(() => this.#deps.onLost(network));
    }
  }
}
