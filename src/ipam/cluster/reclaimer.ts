import type { KubeClient } from '../../kube/client.ts';
import { type Node, NODES } from '../../kube/core.ts';
import { Informer } from '../../kube/informer.ts';
import type { KubeObject } from '../../kube/resource.ts';
import type { Settings } from '../../kinds/patchbay-config.ts';
import { messageOf } from '../../model/fault.ts';
import type { Log } from '../../runtime/log.ts';
import { same } from '../../model/equality.ts';
import { WorkQueue } from '../../runtime/work-queue.ts';
import type { AddressClaim, Holder, Keeper } from './address-claim.ts';
import { ClaimStore } from './claim-store.ts';
import { RETAINER_RESOURCES } from './retainers.ts';
import { withoutHolders, withoutKeeper } from './ownership.ts';
import { podIsGone, reclaimableAt } from './liveness.ts';
import { addressSettings } from '../settings.ts';
import { WhereaboutsRecords } from '../whereabouts/records.ts';

export interface ReclaimerParts {
  readonly kube: KubeClient;
  readonly settings: Settings;
  /** Loaded. */
  readonly nodes: Informer<Node>;
  /** All of them, and not loaded yet. */
  readonly claims: Informer<AddressClaim>;
  readonly log: Log;
  readonly signal: AbortSignal;
}

const LONGEST_TIMER_MS = 3_600_000;
const POD_POLL_MS = 5000;
/** An agent that makes a reclaimed claim again is alive and using it, and is left alone for this long. */
const TRUCE_MS = 300_000;

/**
 * Frees what no agent will: the claims of dead nodes, and those whose keeper is gone.
 * Watches only raise a suspicion; each is confirmed with a read before anything is freed.
 */
export class Reclaimer {
  readonly #parts: ReclaimerParts;
  readonly #store: ClaimStore;
  readonly #whereabouts: WhereaboutsRecords;
  readonly #claims: Informer<AddressClaim>;
  readonly #keepers = new Map<Keeper['kind'], Informer<KubeObject>>();
  readonly #queue: WorkQueue;
  /** Claims and holders that were reclaimed within the last truce. */
  readonly #reclaimed = new Set<string>();

  constructor(parts: ReclaimerParts) {
    const { kube, nodes, settings, log, signal } = parts;
    this.#parts = parts;
    this.#store = new ClaimStore(kube);
    this.#whereabouts = new WhereaboutsRecords(kube, () => addressSettings(settings).whereaboutsNamespace);
    this.#queue = new WorkQueue({
      signal,
      work: (name) => this.#review(name),
      onError: (claim, error) => log.warn({ claim, cause: messageOf(error) }, 'cannot reclaim; will retry'),
    });
    this.#claims = parts.claims;
    this.#claims.onChange((_, after) => after && this.#queue.add(after.metadata.name));
    settings.onChange(() => this.#reviewWhere(() => true));
    nodes.onChange((before, after) => {
      const name = (after ?? before)?.metadata.name;
      if (after && this.#deadline(after) === Infinity) return;
      this.#reviewWhere(({ spec }) => spec.holders.some(({ node }) => node === name));
    });
  }

  #reviewWhere(matches: (claim: AddressClaim) => boolean): void {
    for (const { metadata } of this.#claims.list().filter(matches)) this.#queue.add(metadata.name);
  }

  #deadline(node: Node | undefined): number {
    return reclaimableAt(node, addressSettings(this.#parts.settings).reclaimUnreachableAfterSeconds);
  }

  async #review(name: string): Promise<void> {
    const claim = this.#claims.get({ name });
    if (!claim) return;
    const { log } = this.#parts;
    const waits: number[] = [];
    for (const holder of claim.spec.holders) {
      const mark = `${name} ${holder.id}`;
      const wait = this.#reclaimed.has(mark) ? TRUCE_MS : await this.#waitFor(holder);
      if (wait > 0) {
        waits.push(wait);
        continue;
      }
      await this.#whereabouts.forget(claim.spec, holder);
      await this.#store.amend(name, (spec) => withoutHolders(spec, (one) => same(one, holder)), claim);
      this.#reclaimed.add(mark);
      setTimeout(() => this.#reclaimed.delete(mark), TRUCE_MS).unref();
      log.info({ claim: name, pod: holder.pod, node: holder.node }, 'reclaimed an address from a dead node');
    }
    const { keeper } = claim.spec;
    if (keeper && (await this.#isGone(keeper))) {
      await this.#store.amend(name, (spec) => withoutKeeper(spec, keeper), claim);
      log.info({ claim: name, keeper }, 'an address is no longer kept');
    }
    const next = Math.min(...waits);
    if (next < Infinity) this.#queue.addAfter(name, Math.min(next, LONGEST_TIMER_MS));
  }

  /** Milliseconds until the holder is worth another look, or 0 where it is gone for good. */
  async #waitFor(holder: Holder): Promise<number> {
    const { kube, nodes } = this.#parts;
    const ref = { name: holder.node };
    const node = nodes.get(ref);
    // A node's own address is to be the same when it comes back.
    if (node && holder.pod === undefined) return Infinity;
    const deadline = this.#deadline(node);
    if (deadline > Date.now()) return Math.max(1, deadline - Date.now());
    const gone = (await podIsGone(kube, holder)) && this.#deadline(await kube.get(NODES, ref)) <= Date.now();
    // Pods are polled rather than watched, as only those on dead nodes matter.
    return gone ? 0 : POD_POLL_MS;
  }

  async #isGone(keeper: Keeper): Promise<boolean> {
    const keepers = this.#watch(keeper.kind);
    if (!keepers.loaded || keepers.get(keeper)) return false;
    return (await this.#parts.kube.get(RETAINER_RESOURCES[keeper.kind], keeper)) === undefined;
  }

  /** A kind is watched from its first use on. */
  #watch(kind: Keeper['kind']): Informer<KubeObject> {
    const running = this.#keepers.get(kind);
    if (running) return running;
    const { kube, log, signal } = this.#parts;
    const informer = new Informer(kube, RETAINER_RESOURCES[kind], { log, signal, optional: true });
    this.#keepers.set(kind, informer);
    informer.onListed(() => this.#reviewWhere(({ spec }) => spec.keeper?.kind === kind));
    informer.onChange((before, after) => {
      if (!after) this.#reviewWhere(({ spec }) => spec.keeper?.name === before?.metadata.name);
    });
    return informer;
  }
}
