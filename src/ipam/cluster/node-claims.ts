import type { KubeClient } from '../../kube/client.ts';
import type { ContainerRuntime } from '../../kubelet/cri.ts';
import { Informer } from '../../kube/informer.ts';
import { asFault, messageOf } from '../../model/fault.ts';
import type { Log } from '../../runtime/log.ts';
import type { AttachmentRecord, SandboxRecord, Sandboxes } from '../../model/record.ts';
import { same } from '../../model/equality.ts';
import { WorkQueue } from '../../runtime/work-queue.ts';
import { ADDRESS_CLAIMS, type AddressClaim, type Holder, nodeSelector } from './address-claim.ts';
import type { Allocator } from './allocator.ts';
import type { ClaimStore } from './claim-store.ts';
import { claimNamesIn, claimReference, CLUSTER_SOURCE } from './source.ts';
import { holds, withoutHolders } from './ownership.ts';
import { podIsGone } from './liveness.ts';
import type { WhereaboutsRecords } from '../whereabouts/records.ts';

export interface NodeClaimsParts {
  readonly node: string;
  readonly kube: KubeClient;
  readonly store: ClaimStore;
  readonly allocator: Allocator;
  readonly whereabouts?: WhereaboutsRecords;
  /** The whole journal must be loaded. */
  readonly sandboxes: Sandboxes;
  readonly runtime: Pick<ContainerRuntime, 'readySandboxes'>;
  readonly log: Log;
  readonly signal: AbortSignal;
}

const AUDIT_MS = 60_000;
/** For a claim that no record explains, while its Pod is still there. */
const STRAY_RECHECK_MS = 5000;
/** Keys of the queue. No claim's name has a space. */
const FIRST_LOOK = ' first look';
const AUDIT = ' audit';

function served({ attachments }: Readonly<SandboxRecord>): AttachmentRecord[] {
  return attachments.filter(({ source }) => source?.name === CLUSTER_SOURCE);
}

function uses({ phase, lease }: AttachmentRecord, name: string): boolean {
  return phase !== 'releasing' && claimNamesIn(lease).includes(name);
}

/** An attachment with no lease yet may be claiming anything. */
function mayHold({ lease }: AttachmentRecord, name: string): boolean {
  return lease === undefined || claimNamesIn(lease).includes(name);
}

/** Keeps the node's claims and its journal in agreement: makes lost claims again, and frees stray ones. */
export class NodeClaims {
  readonly #parts: NodeClaimsParts;
  readonly #queue: WorkQueue;
  /** By sandbox: claims that only an unfinished call explains, to be looked at when it has ended. */
  readonly #unsettled = new Map<string, Set<string>>();
  #informer: Informer<AddressClaim> | undefined;

  constructor(parts: NodeClaimsParts) {
    const { sandboxes, log, signal } = parts;
    this.#parts = parts;
    this.#queue = new WorkQueue({
      signal,
      longestRetryMs: 10_000,
      work: (key) => this.#work(key),
      onError: (claim, error) => log.debug({ claim, cause: messageOf(error) }, 'will check the claim again'),
    });
    sandboxes.onReconciled(({ record: { sandbox } }) => {
      for (const name of this.#unsettled.get(sandbox.id) ?? []) this.#queue.add(name);
      this.#unsettled.delete(sandbox.id);
    });
    if ([...sandboxes.records()].some((record) => served(record).length > 0)) this.watch();
    else this.#queue.add(FIRST_LOOK);
  }

  /** Whether an interface on this node has the address, whatever has become of its claim. */
  inUse(name: string): boolean {
    const records = this.#parts.sandboxes.recordsClaiming(claimReference(name));
    return records.some(({ attachments }) => attachments.some((one) => uses(one, name)));
  }

  /** Starts the watch, which a node with no claim does without. */
  watch(): void {
    if (this.#informer) return;
    const { kube, node, allocator, log, signal } = this.#parts;
    this.#informer = new Informer(kube, ADDRESS_CLAIMS, { log, signal, labelSelector: nodeSelector(node) });
    this.#informer.onChange((before, after) => {
      allocator.observe(before, after);
      if (after) this.#queue.add(after.metadata.name);
      if (before) this.#noticeLoss(before, after);
    });
    this.#informer.onListed(() => this.#queue.add(AUDIT));
  }

  async #work(key: string): Promise<void> {
    const { store, node } = this.#parts;
    if (key === AUDIT) this.#audit();
    else if (key !== FIRST_LOOK) await this.#sweep(key);
    else if (!this.#informer && (await store.list(nodeSelector(node))).length > 0) this.watch();
  }

  #noticeLoss(before: AddressClaim, after: AddressClaim | undefined): void {
    const { node, sandboxes } = this.#parts;
    const dropped = before.spec.holders.filter(
      (holder) => holder.node === node && !holds(after?.spec, holder),
    );
    for (const record of dropped.flatMap(({ id }) => sandboxes.recordsOf(id))) {
      const wanted = served(record).filter(({ phase }) => phase !== 'releasing');
      if (wanted.some((one) => mayHold(one, before.metadata.name))) sandboxes.checkAddresses(record.key);
    }
  }

  /** Catches what happened while nothing watched. It makes no request where all agrees. */
  #audit(): void {
    const { node, sandboxes } = this.#parts;
    for (const record of sandboxes.records()) {
      const wanted = served(record).filter(({ phase }) => phase !== 'releasing');
      const isLost = (name: string): boolean =>
        !holds(this.#informer?.get({ name })?.spec, { node, id: record.sandbox.id });
      if (wanted.some(({ lease }) => claimNamesIn(lease).some(isLost))) sandboxes.checkAddresses(record.key);
    }
    for (const { metadata } of this.#informer?.list() ?? []) this.#queue.add(metadata.name);
    this.#queue.addAfter(AUDIT, AUDIT_MS);
  }

  /** Holders with no Pod are not the journal's: whoever claimed for them releases them. */
  #isStray(name: string, holder: Holder): boolean {
    if (holder.node !== this.#parts.node || holder.pod === undefined) return false;
    const own = this.#parts.sandboxes.recordsOf(holder.id).flatMap(served);
    if (own.some((one) => uses(one, name))) return false;
    if (!own.some((one) => mayHold(one, name))) return true;
    this.#unsettled.set(holder.id, (this.#unsettled.get(holder.id) ?? new Set<string>()).add(name));
    return false;
  }

  async #sweep(name: string): Promise<void> {
    const { store, allocator, whereabouts, log } = this.#parts;
    const strays = (claim: AddressClaim | undefined): Holder[] =>
      claim?.spec.holders.filter((holder) => this.#isStray(name, holder)) ?? [];
    if (strays(this.#informer?.get({ name })).length === 0) return;
    // The watch trails a release.
    const claim = await store.get(name);
    for (const stray of strays(claim)) {
      if (await this.#mayBeInUse(stray)) {
        this.#queue.addAfter(name, STRAY_RECHECK_MS);
        continue;
      }
      const leaves = (holder: Holder): boolean => same(holder, stray) && this.#isStray(name, holder);
      if (claim && leaves(stray)) await whereabouts?.forget(claim.spec, stray);
      await allocator.amend(name, (spec) => withoutHolders(spec, leaves), claim);
      log.info({ claim: name, pod: stray.pod }, 'freed an address that the journal does not know');
    }
  }

  /** A record that began with the runtime's ADD tells all about its Pod. Any other may stand for a lost one. */
  async #mayBeInUse(holder: Holder): Promise<boolean> {
    const { kube, sandboxes, runtime } = this.#parts;
    const whole = ({ origin, attachments }: SandboxRecord): boolean =>
      origin === 'added' && attachments.length > 0;
    if (holder.podUid !== undefined && sandboxes.recordsOfPod(holder.podUid).some(whole)) return false;
    if (!(await podIsGone(kube, holder))) return true;
    // A force-deleted Pod runs on for a while, and a static one has another UID in the API.
    const running = await runtime.readySandboxes().catch((error: unknown) => {
      if (asFault(error).reason === 'RuntimeUnavailable') return [];
      throw error;
    });
    return running.some(({ id }) => id === holder.id);
  }
}
