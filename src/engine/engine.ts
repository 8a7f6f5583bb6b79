// The ways into the reconcile loop: CNI calls, edits, rollouts, kernel events and a restart.
import AsyncLock from 'async-lock';
import type { Network } from '../model/attachment.ts';
import { asFault, Fault, messageOf } from '../model/fault.ts';
import type { Lease } from '../model/lease.ts';
import type { Problem } from '../model/plan.ts';
import type { NetnsIdentity } from '../model/pod-netns.ts';
import type { Sandboxes, SandboxRecord } from '../model/record.ts';
import type { Result } from '../model/result.ts';
import { Listeners } from '../runtime/listeners.ts';
import { WorkQueue, type WorkQueueOptions } from '../runtime/work-queue.ts';
import { type Adopted, recordAdopted, recordReplaced, wasAdopted } from './adopt.ts';
import { Gateways } from './gateways.ts';
import type { EngineDeps, NewSandbox, Start } from './inputs.ts';
import { Links } from './link.ts';
import { emptyOutcome, type Outcome, warningsIn } from './outcome.ts';
import { COMMITTED } from './phases.ts';
import { Probes } from './probes.ts';
import { describeProblem } from './problem.ts';
import { Reconciler, type Trigger } from './reconcile.ts';
import { LinkEventLog } from './retries.ts';
import { SandboxIndex } from './sandbox-index.ts';
import { SandboxState } from './sandbox-state.ts';
import { currentResult, verify } from './verify.ts';

/** Every request and plugin has a time limit far below this, also while the API server is down. */
const STUCK_MS = 600_000;

/** Keeps every sandbox on the node as it is wanted. Work on one sandbox is serial; sandboxes run in parallel. */
export class Engine implements Sandboxes {
  readonly #deps: EngineDeps;
  readonly #index: SandboxIndex;
  readonly #links: Links;
  readonly #reconciler: Reconciler;
  readonly #queue: WorkQueue;
  /** Apart from the queue, which may hold every sandbox of the node. */
  readonly #edits: WorkQueue;
  readonly #listeners: Listeners<[Outcome]>;
  /** The outcomes that the listeners have yet to get, in their order. */
  readonly #unheard: Outcome[] = [];
  readonly #linkEvents = new LinkEventLog();
  readonly #sandboxLocks = new AsyncLock({ maxPending: Infinity });
  readonly #gcLocks = new AsyncLock({ maxPending: Infinity });
  /** Delegates' records that an interrupted adoption left behind. */
  readonly #superseded: SandboxState[];
  #started = false;

  constructor(deps: EngineDeps, records: readonly SandboxRecord[]) {
    const { providers, podNetns, clock, scheduler, log, signal } = deps;
    const index = new SandboxIndex((attachment) => providers.needsAnyEvent(attachment));
    const links = new Links(providers, podNetns, deps.deviceFiles, index);
    const afterGc = async (network: string): Promise<void> => {
      if (this.#gcLocks.isBusy(network)) await this.withGcLock(network, async () => {});
    };
    this.#deps = deps;
    this.#index = index;
    this.#links = links;
    const probes = new Probes(deps, links, index, (sandbox, work) => this.#amend(sandbox, work));
    const enqueue = (key: string): void => this.#enqueue(key);
    const gateways = new Gateways(deps, enqueue);
    this.#reconciler = new Reconciler(deps, { links, probes, gateways, afterGc, enqueue });
    this.#listeners = new Listeners(log, 'a reconcile');
    const queued: WorkQueueOptions = {
      signal,
      clock,
      scheduler,
      concurrency: 64,
      longestRetryMs: 10_000,
      work: async (key) => {
        // With the lock held, this wait would hold up the runtime's calls for the sandbox.
        await deps.cachesSynced;
        await this.#locked<unknown>(key, () => {
          const sandbox = index.get(key);
          return sandbox ? this.#reconcile(sandbox) : deps.journal.remove(key);
        });
      },
      onError: (key, error) =>
        (index.get(key)?.log ?? log).error({ cause: messageOf(error) }, 'a reconcile failed'),
    };
    this.#queue = new WorkQueue(queued);
    this.#edits = new WorkQueue({ ...queued, scheduler: { run: (work) => scheduler.run(work, 0, 'live') } });
    for (const record of records) {
      // An ADD that never committed was never answered, so the runtime has given that sandbox up.
      const answered = record.attachments.some(({ phase }) => COMMITTED.includes(phase));
      const attachments = record.attachments.map((one) =>
        providers.takeOverLease({ ...one.spec, sandbox: record.sandbox }, one),
      );
      const { dirty } = this.#register(answered ? { ...record, attachments } : { ...record, deleted: true });
      dirty.add('links');
      if (attachments.some(({ superseded }) => superseded)) dirty.add('addresses');
    }
    this.#superseded = index.all().filter(({ record }) => wasAdopted(record, this.record(record.sandbox.id)));
    for (const { record } of this.#superseded) index.delete(record.key);
  }

  /** Every way in ends here, with the sandbox's lock held. */
  async #reconcile(sandbox: SandboxState, trigger: Trigger = {}): Promise<Outcome> {
    const outcome = await this.#reconciler.run(sandbox, trigger);
    const nextMs = Math.min(sandbox.retries.endReconcile() ?? Infinity, sandbox.carriers.dueInMs ?? Infinity);
    this.#index.changed(sandbox.record.key);
    if (nextMs < Infinity) this.#queue.addAfter(sandbox.record.key, nextMs);
    await this.#publish(sandbox, outcome, trigger.start && this.#deps.afterReply);
    return outcome;
  }

  async #publish(sandbox: SandboxState, outcome: Outcome, later?: EngineDeps['afterReply']): Promise<void> {
    // A problem is logged and becomes an Event when it is first seen, not at each retry.
    const warnings = warningsIn(outcome);
    for (const notice of warnings) if (!sandbox.warnings.has(notice.message)) sandbox.notify(notice);
    sandbox.warnings = new Set(warnings.map(({ message }) => message));
    if (outcome.ended) {
      const { key } = outcome.record;
      // The teardown is done, so a file that cannot be removed holds nobody up. The queue retries it, and logs why.
      await this.#deps.journal.remove(key).catch(() => this.#queue.add(key));
      this.#index.delete(key);
    }
    this.#unheard.push(outcome);
    if (later) later(() => this.#tellListeners());
    else this.#tellListeners();
  }

  #tellListeners(): void {
    for (const outcome of this.#unheard.splice(0)) this.#listeners.emit(outcome);
  }

  /** Changes a record from outside a reconcile, and has one follow if the work returns true. */
  async #amend(sandbox: SandboxState, work: () => Promise<boolean>): Promise<void> {
    const { key } = sandbox.record;
    if (await this.#with(key, async (current) => current === sandbox && work())) this.wake(key);
  }

  /** Ends a record with no teardown. */
  async #forget(sandbox: SandboxState): Promise<Outcome> {
    const outcome = { ...emptyOutcome(sandbox.record), ended: true };
    await this.#publish(sandbox, outcome);
    return outcome;
  }

  /** Replays the journal. Resolves when each sandbox that had unfinished work has had one try. */
  async start(): Promise<void> {
    for (const sandbox of this.#superseded) await this.#forget(sandbox);
    this.#started = true;
    const isUnfinished = (sandbox: SandboxState): boolean =>
      sandbox.record.deleted ||
      !sandbox.hasNetns() ||
      sandbox.record.attachments.some(({ phase }) => phase !== 'attached');
    const unfinished = this.#index.all().filter(isUnfinished);
    const tries = unfinished.map(({ record }) =>
      this.#with(record.key, (sandbox) => this.#reconcile(sandbox)),
    );
    for (const { key } of this.records()) this.#queue.add(key);
    await Promise.allSettled(tries);
  }

  /** CNI's ADD. Attaches all or nothing, and returns the result of `start.spec`. A repeat returns the same. */
  add(newSandbox: NewSandbox, start: Start): Promise<Result> {
    const {
      key,
      sandbox: { netns },
    } = newSandbox;
    return this.#locked(key, async () => {
      let sandbox = this.#index.get(key);
      if (!sandbox || sandbox.record.deleted || sandbox.netns !== netns || !sandbox.hasNetns()) {
        const [pending] = sandbox ? await this.#tearDown(sandbox) : [];
        if (pending)
          throw new Fault(
            'TeardownFailed',
            `an earlier use of this sandbox is still being undone: ${describeProblem(pending)}`,
          );
        const identity = this.#deps.podNetns.identify(netns);
        if (!identity)
          throw new Fault(
            'InvalidSandbox',
            `${netns} is not a Pod's network namespace, or is not mounted into the agent`,
          );
        sandbox = this.#open(newSandbox, identity);
        await this.#startOrUndo(sandbox, start);
      }
      const first = sandbox.record.attachments.find(({ phase }) => phase !== 'releasing');
      return currentResult(sandbox, first, this.#links);
    });
  }

  async #startOrUndo(sandbox: SandboxState, start: Start): Promise<void> {
    try {
      if (start.replaces) await recordReplaced(sandbox, start.replaces, this.#deps.providers);
      await this.#reconcile(sandbox, { start });
      if (start.primaryOnly) this.wake(sandbox.record.key);
    } catch (error) {
      if (!start.primaryOnly && start.canFallBackToPrimary?.(asFault(error))) {
        sandbox.fellBack = true;
        return this.#startOrUndo(sandbox, { spec: start.spec, primaryOnly: true });
      }
      await this.#tearDown(sandbox);
      throw error;
    }
  }

  /** CNI's DEL. Tries the whole teardown once, and returns what failed. That is retried until it is done. */
  async delete(key: string, pluginFolders?: string[]): Promise<readonly Problem[]> {
    this.#index.get(key)?.retries.interrupt();
    const pending = await this.#with(key, (sandbox) => {
      // A sandbox that was adopted has not been told where the runtime keeps its plugins.
      sandbox.writer.updateSandbox({ sandbox: { pluginFolders, ...sandbox.record.sandbox } });
      return this.#tearDown(sandbox);
    });
    return pending ?? [];
  }

  async #tearDown(sandbox: SandboxState): Promise<readonly Problem[]> {
    sandbox.retries.resetBackoff();
    if (!sandbox.record.deleted) {
      sandbox.writer.updateSandbox({ deleted: true });
      if (sandbox.record.attachments.length > 0) await sandbox.writer.trySave();
    }
    return (await this.#reconcile(sandbox)).pendingCleanup;
  }

  /** For a plugin that is being executed, and asks for its addresses. The work that executes it holds the lock. */
  async leaseForPlugin(key: string, name: string): Promise<Lease | undefined> {
    const sandbox = this.#index.get(key);
    const record = sandbox?.writer
      .inPhase('adding', 'replugging')
      .findLast(({ spec }) => spec.interface === name);
    if (!sandbox || !record) return undefined;
    await this.#links.claimThroughLink(sandbox, record.id);
    return sandbox.writer.get(record.id).lease;
  }

  /** CNI's CHECK. */
  verify(key: string): Promise<void> {
    return this.#locked(key, async () => {
      const sandbox = this.#index.get(key);
      if (!sandbox || sandbox.record.deleted || !sandbox.hasNetns())
        throw new Fault('UnknownSandbox', 'Patchbay has no attachment for this container');
      await verify(sandbox, {
        links: this.#links,
        repair: this.#reconciler.repair,
        podNetns: this.#deps.podNetns,
      });
    });
  }

  /** Runs a plugin's GC of a network. Only new attachments to that network wait for it. */
  withGcLock(networkName: string, work: () => Promise<void>): Promise<void> {
    return this.#gcLocks.acquire(networkName, work);
  }

  /** Takes on a sandbox that was set up without Patchbay, or with it as a delegate. Its namespace may be gone. */
  adopt(newSandbox: NewSandbox, attachments: readonly Adopted[]): Promise<void> {
    const { providers, podNetns, deviceFiles } = this.#deps;
    const {
      key,
      sandbox: { id, netns },
    } = newSandbox;
    const delegates = () =>
      this.#index
        .find(`sandbox ${id}`)
        .filter(({ record }) => record.origin === 'delegate' && !record.deleted);
    // This is the only work that holds several locks, and each delegate record belongs to one sandbox.
    const keys = [key, ...delegates().map(({ record }) => record.key)];
    return this.#sandboxLocks.acquire(keys, async () => {
      if (this.#index.get(key)) return;
      const delegated = delegates().filter(({ record }) => keys.includes(record.key));
      const sandbox = this.#open(newSandbox, podNetns.identify(netns));
      try {
        await recordAdopted(
          sandbox,
          attachments,
          delegated.flatMap(({ record }) => record.attachments),
          { providers, podNetns, deviceFiles },
        );
      } catch (error) {
        this.#index.delete(key);
        throw error;
      }
      for (const one of delegated) await this.#forget(one);
      this.wake(key);
    });
  }

  /** Applies a NAD's edit to one sandbox, and returns why that failed, if it did. */
  async liveUpdate(key: string, network: string): Promise<Problem | undefined> {
    this.#index.get(key)?.retries.interrupt();
    return (await this.#with(key, (sandbox) => this.#reconcile(sandbox, { liveUpdate: network })))
      ?.liveUpdateFailure;
  }

  /** With `resetBackoff`, failed work is tried again without waiting. */
  wake(key: string, { resetBackoff = false } = {}): void {
    const sandbox = this.#index.get(key);
    if (resetBackoff) sandbox?.retries.resetBackoff();
    sandbox?.retries.interrupt();
    this.#enqueue(key);
  }

  /** As `wake`, for a Pod whose annotation was edited. Somebody waits for that. */
  followEdit(key: string): void {
    this.#index.get(key)?.retries.interrupt();
    this.#enqueue(key, this.#edits);
  }

  /** Interrupts no retry. It is for events that the retry itself may cause, or that come again and again. */
  #enqueue(key: string, queue = this.#queue): void {
    if (this.#index.get(key) && this.#started) queue.add(key);
  }

  checkLinks(key: string): void {
    this.#markLinks(key);
    this.wake(key);
  }

  #markLinks(key: string): void {
    this.#index.get(key)?.dirty.add('links');
    this.#index.get(key)?.retries.resetBackoff('repair ');
  }

  /** A link in the sandbox changed. It `passes` packets while it is up and has a carrier. */
  podLinkChanged(key: string, index: number, passes: boolean): void {
    if (this.#index.get(key)?.carriers.isNews(index, passes)) this.#enqueue(key);
  }

  checkAddresses(key: string): void {
    this.#index.get(key)?.dirty.add('addresses');
    this.#enqueue(key);
  }

  /** A host link appeared, changed or went. `differs` is false for an event that leaves its own state as it was. */
  hostLinkChanged(
    name: string,
    { isNew, differs, mtu = Infinity }: { isNew: boolean; differs: boolean; mtu?: number },
  ): void {
    this.#linkEvents.add(name);
    for (const sandbox of this.#index.find(differs ? `link ${name}` : `any-event ${name}`)) {
      this.#enqueue(sandbox.record.key);
      for (const { id, link } of sandbox.secondary()) {
        if (!link?.dependsOn.includes(name)) continue;
        if (mtu < (link.mtu ?? 0) && mtu <= (sandbox.mtuDips.get(id)?.mtu ?? mtu))
          sandbox.mtuDips.set(id, { mtu });
        this.#markLinks(sandbox.record.key);
      }
    }
    for (const { record, retries } of this.#index.find('retrying'))
      if (retries.linkChanged(name, isNew)) this.#enqueue(record.key);
  }

  /** A sandbox whose lock is held by work that has made no progress for longer than any call may take. */
  stuck(): SandboxRecord | undefined {
    const since = this.#deps.clock.now() - STUCK_MS;
    return this.#index
      .all()
      .find(({ record, lastProgress }) => lastProgress < since && this.#sandboxLocks.isBusy(record.key))
      ?.record;
  }

  onReconciled(listener: (outcome: Outcome) => void): void {
    this.#listeners.add(listener);
  }

  record(key: string): SandboxRecord | undefined {
    return this.#index.get(key)?.record;
  }

  records(): SandboxRecord[] {
    return this.#index.all().map(({ record }) => record);
  }

  recordsOf(sandboxId: string): SandboxRecord[] {
    return this.#index.find(`sandbox ${sandboxId}`).map(({ record }) => record);
  }

  recordsOfPod(uid: string): SandboxRecord[] {
    return this.#index.find(`pod ${uid}`).map(({ record }) => record);
  }

  recordsClaiming(claim: string): SandboxRecord[] {
    return this.#index.find(`claim ${claim}`).map(({ record }) => record);
  }

  recordsOutdatedBy(network: Network): SandboxRecord[] {
    return this.#index.findOutdatedBy(network).map(({ record }) => record);
  }

  #open(newSandbox: NewSandbox, netnsIdentity: NetnsIdentity | undefined): SandboxState {
    const record = {
      version: 2,
      ...newSandbox,
      bootId: this.#deps.bootId,
      netnsIdentity,
      attachments: [],
    } as const;
    return this.#register({ ...record, pausedBy: this.#deps.repairPausedBy(record) });
  }

  #register(record: SandboxRecord): SandboxState {
    const { journal, podNetns, bootId, observer, scheduler, clock, log } = this.#deps;
    const linkEvents = this.#linkEvents;
    const onChange = (key: string): void => this.#index.changed(key);
    const sandbox = new SandboxState(record, {
      journal,
      podNetns,
      bootId,
      observer,
      linkEvents,
      scheduler,
      clock,
      log,
      onChange,
    });
    this.#index.add(sandbox);
    return sandbox;
  }

  #locked<T>(key: string, work: () => Promise<T>): Promise<T> {
    return this.#sandboxLocks.acquire(key, () => {
      const sandbox = this.#index.get(key);
      sandbox?.beginWork();
      return this.#deps.idleGate.during(work);
    });
  }

  /** Undefined where there is no such sandbox by the time that the lock is free. */
  #with<T>(key: string, work: (sandbox: SandboxState) => Promise<T>): Promise<T | undefined> {
    return this.#locked(key, async () => {
      const sandbox = this.#index.get(key);
      return sandbox && work(sandbox);
    });
  }
}
