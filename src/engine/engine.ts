import type { AttachmentSpec, Sandbox } from '../model/attachment.ts';
import { asFault, Fault, messageOf } from '../model/fault.ts';
import type { NetnsIdentity } from '../model/pod-netns.ts';
import type { Problem } from '../model/plan.ts';
import type { AttachmentRecord, Sandboxes, SandboxRecord } from '../model/record.ts';
import { EMPTY_RESULT, type Result } from '../model/result.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import { type Inherited, recordInherited } from './adopt.ts';
import { applyChange } from './change.ts';
import { noticeEnd } from './ending.ts';
import { LinkChanges } from './link-changes.ts';
import type { Parts } from './parts.ts';
import { noticesOf, type Outcome, refreshPass, runningPass, teardownPass } from './pass.ts';
import { verify } from './repair.ts';
import { settle } from './settle.ts';
import { describeProblem, type Neighbourhood, Site } from './site.ts';
import { Sites, termsOf } from './sites.ts';
import { steeredResult } from './steering.ts';

export interface Opening {
  readonly key: string;
  readonly origin: SandboxRecord['origin'];
  readonly sandbox: Sandbox;
}

/** Keeps every sandbox on the node as it is wanted. Work on one sandbox is serial; sandboxes run in parallel. */
export class Engine implements Sandboxes {
  readonly #parts: Parts;
  readonly #sites: Sites;
  readonly #neighbourhood: Neighbourhood = {
    records: () => this.records(),
    linkChanges: new LinkChanges(),
    reindex: (site) => this.#sites.reindex(site),
  };
  readonly #outcomes = new WeakMap<Site, Outcome>();
  readonly #listeners: ((outcome: { record: Readonly<SandboxRecord> }) => void)[] = [];
  readonly #queue: WorkQueue;
  #started = false;

  constructor(parts: Parts, records: readonly SandboxRecord[]) {
    this.#parts = parts;
    this.#sites = new Sites((site) => termsOf(site, (one) => this.#needsAnyEvent(one)));
    for (const record of records) {
      // An ADD that never committed was never answered, so the runtime has given that sandbox up.
      const answered = record.attachments.some(
        ({ phase }) => phase === 'attached' || phase.startsWith('unplug'),
      );
      this.#register({ ...record, deleted: record.deleted || !answered || undefined }).doubts.add('links');
    }
    this.#queue = new WorkQueue({
      signal: parts.signal,
      concurrency: 64,
      longestRetryMs: 10_000,
      work: (key) => this.#with(key, (site) => this.#pass(site)),
      onError: (key, error) =>
        parts.log.error({ ...this.#sites.get(key)?.logFields(), cause: messageOf(error) }, 'a pass failed'),
    });
  }

  /** Replays the journal. Resolves when each sandbox that owed something has had one try. */
  async start(): Promise<void> {
    this.#started = true;
    const owing = this.#sites
      .all()
      .filter(
        (site) =>
          site.record.deleted ||
          site.netns() === undefined ||
          site.record.attachments.some(({ phase }) => phase !== 'attached'),
      );
    const passes = owing.map(({ record }) => this.#with(record.key, (site) => this.#pass(site)));
    for (const { key } of this.records()) this.#queue.add(key);
    await Promise.allSettled(passes);
  }

  records(): Iterable<Readonly<SandboxRecord>> {
    return this.#sites.all().map(({ record }) => record);
  }

  recordsOf(sandboxId: string): Readonly<SandboxRecord>[] {
    return this.#sites.find(`sandbox ${sandboxId}`).map(({ record }) => record);
  }

  recordsOfPod(uid: string): Readonly<SandboxRecord>[] {
    return this.#sites.find(`pod ${uid}`).map(({ record }) => record);
  }

  recordsClaiming(claim: string): Readonly<SandboxRecord>[] {
    return this.#sites.find(`claim ${claim}`).map(({ record }) => record);
  }

  record(key: string): Readonly<SandboxRecord> | undefined {
    return this.#sites.get(key)?.record;
  }

  outcome(key: string): Outcome | undefined {
    const site = this.#sites.get(key);
    return site && this.#outcomes.get(site);
  }

  onReconciled(listener: (outcome: { record: Readonly<SandboxRecord> }) => void): void {
    this.#listeners.push(listener);
  }

  /** What is wanted may have changed. With `hasten`, failed work is tried again without waiting. */
  wake(key: string, { hasten = false } = {}): void {
    if (hasten) this.#sites.get(key)?.retries.hasten();
    if (this.#started && this.#sites.get(key)) this.#queue.add(key);
  }

  checkLinks(key: string): void {
    this.#sites.get(key)?.doubts.add('links');
    this.#sites.get(key)?.retries.hasten((retry) => retry.startsWith('repair '));
    this.wake(key);
  }

  checkAddresses(key: string): void {
    this.#sites.get(key)?.doubts.add('addresses');
    this.wake(key);
  }

  report(key: string): void {
    this.wake(key);
  }

  /** A host link appeared, changed or went. */
  hostLinkChanged(name: string, { isNew, differs }: { isNew: boolean; differs: boolean }): void {
    this.#neighbourhood.linkChanges.add(name);
    const isConcerned = (one: AttachmentRecord): boolean | undefined =>
      one.link?.dependsOn.includes(name) && (differs || this.#needsAnyEvent(one));
    for (const site of this.#sites.find(differs ? `link ${name}` : `any-event ${name}`))
      if (site.standing().some(isConcerned)) this.checkLinks(site.record.key);
    for (const { record, retries } of this.#sites.find('retrying'))
      if (retries.linkChanged(name, isNew)) this.wake(record.key);
  }

  /**
   * Attaches all or nothing, and returns the first attachment's result. A repeat returns the same.
   * After a fault that `canWait`, the first is attached alone, and later passes see to the rest.
   */
  async add(
    opening: Opening,
    specs: readonly AttachmentSpec[],
    canWait?: (fault: Fault) => boolean,
  ): Promise<Result> {
    for (;;) {
      const known = this.#sites.get(opening.key);
      const site = known ?? this.#open(opening);
      const result = await this.#with(opening.key, async () => {
        if (!known) return this.#attach(site, specs, canWait);
        if (!site.record.deleted && site.netns() === opening.sandbox.netns) return this.#resultOf(site);
        const [owed] = await this.#tearDown(site);
        if (owed)
          throw new Fault(
            'TeardownFailed',
            `an earlier use of this sandbox is still being undone: ${describeProblem(owed)}`,
          );
        return undefined;
      });
      if (result) return result;
    }
  }

  /** Takes on a sandbox that was set up without Patchbay, or with it as a delegate. Its namespace may be gone. */
  async adopt(opening: Opening, attachments: readonly Inherited[]): Promise<void> {
    if (this.#sites.get(opening.key)) return;
    const { podNetns, journal } = this.#parts;
    const delegated = this.recordsOf(opening.sandbox.id).filter(
      ({ origin, deleted }) => origin === 'delegate' && !deleted,
    );
    const site = this.#registerNew(opening, podNetns.identify(opening.sandbox.netns));
    await site.lock(async () => {
      await recordInherited(
        site,
        attachments,
        delegated.flatMap((record) => record.attachments),
      ).catch((error: unknown) => {
        this.#sites.delete(opening.key);
        throw error;
      });
      for (const { key } of delegated)
        await this.#with(key, () => journal.remove(key).then(() => this.#sites.delete(key)));
    });
    this.wake(opening.key);
  }

  /** Tries the whole teardown once, and returns what is still owed. That is retried until it is done. */
  async delete(key: string, pluginFolders?: string[]): Promise<readonly Problem[]> {
    const owed = await this.#with(key, (site) => {
      // A sandbox that was adopted has not been told where the runtime keeps its plugins.
      site.record.sandbox = { pluginFolders, ...site.record.sandbox };
      return this.#tearDown(site);
    });
    return owed ?? [];
  }

  /** CNI's CHECK. Throws at the first attachment that is not as it was made. */
  async verify(key: string): Promise<void> {
    const known = await this.#with(key, async (site) => {
      if (site.record.deleted || site.netns() === undefined) return false;
      for (const record of site.inPhase('attached', 'unplugging', 'unplugged')) {
        if (record.result) await verify(site, record);
      }
      return true;
    });
    if (!known) throw new Fault('UnknownSandbox', 'Patchbay has no attachment for this container');
  }

  /** Applies a NAD's edit to one sandbox, and returns why that failed, if it did. */
  async refresh(key: string, network: string): Promise<Problem | undefined> {
    return this.#with(key, async (site) => {
      const problem = site.record.deleted ? undefined : await refreshPass(site, network);
      await this.#pass(site);
      return problem;
    });
  }

  /** Runs `work` while no known sandbox changes. */
  exclusively(work: () => Promise<void>): Promise<void> {
    const locks = this.#sites.all().map(({ lock }) => lock);
    return locks.reduceRight((inner, lock) => () => lock(inner), work)();
  }

  #needsAnyEvent({ driver }: AttachmentRecord): boolean {
    return this.#parts.drivers.some((one) => one.name === driver?.name && !one.needsOnlyParentState);
  }

  #register(record: SandboxRecord): Site {
    const site = new Site(record, this.#parts, this.#neighbourhood);
    this.#sites.add(site);
    return site;
  }

  #registerNew(opening: Opening, netns: NetnsIdentity | undefined): Site {
    return this.#register({
      version: 1,
      ...opening,
      bootId: this.#parts.bootId,
      netnsIdentity: netns?.inode,
      netnsCookie: netns?.cookie,
      attachments: [],
    });
  }

  #open(opening: Opening): Site {
    const { netns } = opening.sandbox;
    const found = this.#parts.podNetns.identify(netns);
    if (!found) {
      throw new Fault(
        'InvalidSandbox',
        `${netns} is not a Pod's network namespace, or is not mounted into the agent`,
      );
    }
    return this.#registerNew(opening, found);
  }

  /** Undefined where there is no such sandbox, or none by the time that its turn comes. */
  async #with<T>(key: string, work: (site: Site) => Promise<T>): Promise<T | undefined> {
    const site = this.#sites.get(key);
    return site?.lock(async () => {
      if (this.#sites.get(key) !== site) return undefined;
      site.busySince = performance.now();
      return this.#parts.idleGate.during(() => work(site));
    });
  }

  async #attach(
    site: Site,
    arriving: readonly AttachmentSpec[],
    canWait?: (fault: Fault) => boolean,
  ): Promise<Result> {
    const primary = site.record.origin === 'added' ? arriving[0]?.interface : undefined;
    try {
      await applyChange(site, { leaving: [], arriving, primary, live: false });
    } catch (error) {
      if (arriving.length > 1 && canWait?.(asFault(error))) {
        await settle(site);
        return this.#attach(site, arriving.slice(0, 1));
      }
      await this.#tearDown(site);
      throw error;
    }
    // After the reply: this pass reports the status, and catches an edit that came meanwhile.
    setImmediate(() => this.wake(site.record.key));
    return this.#resultOf(site);
  }

  #resultOf({ record }: Site): Result {
    const first = record.attachments.find(({ phase }) => phase !== 'releasing');
    if (first?.phase !== 'attached')
      throw new Fault('LinkNotFound', 'its link is gone and is being repaired');
    return steeredResult(record, first, first.result ?? EMPTY_RESULT);
  }

  async #tearDown(site: Site): Promise<readonly Problem[]> {
    site.retries.hasten();
    if (!site.record.deleted) {
      site.record.deleted = true;
      await site.trySave();
    }
    return (await this.#pass(site)).owed;
  }

  async #pass(site: Site): Promise<Outcome> {
    const { record } = site;
    await noticeEnd(site);
    const outcome = await (record.deleted ? teardownPass(site) : runningPass(site));
    this.#warnOfNews(site, outcome);
    this.#outcomes.set(site, outcome);
    const wait = site.retries.endPass();
    this.#sites.reindex(site);
    if (record.deleted && record.attachments.length === 0) {
      await this.#parts.journal.remove(record.key);
      this.#sites.delete(record.key);
    } else if (wait !== undefined) {
      this.#queue.addAfter(record.key, wait);
    }
    for (const listener of this.#listeners) listener({ record });
    return outcome;
  }

  /** A problem is logged and becomes an Event when it is first seen, not at each retry. */
  #warnOfNews(site: Site, outcome: Outcome): void {
    const last = this.#outcomes.get(site);
    const known = new Set(last && noticesOf(last).map(({ message }) => message));
    for (const notice of noticesOf(outcome)) if (!known.has(notice.message)) site.notify(notice);
  }
}
