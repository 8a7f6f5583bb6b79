// Applies a plan. Each change is a transaction: nothing of the old is given up before the new is whole and journaled.
import type { HeldGrants } from '../model/access.ts';
import { type AttachmentSpec, qualifiedName } from '../model/attachment.ts';
import { canonical } from '../model/equality.ts';
import { Fault } from '../model/fault.ts';
import { requireHonoured } from '../model/honoured.ts';
import type { LeasedAddress } from '../model/lease.ts';
import type { Change, Plan, Problem } from '../model/plan.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { addressesOf } from '../model/status.ts';
import type { Clock } from '../runtime/clock.ts';
import { Additions } from './additions.ts';
import { admitClaimed, admitMade } from './admit.ts';
import { type Claims, transferable } from './claims.ts';
import type { Cleanup } from './cleanup.ts';
import type { Grants } from './grants.ts';
import { onlyStepsDiffer, replugCause } from './in-place.ts';
import type { EngineDeps } from './inputs.ts';
import type { Links } from './link.ts';
import type { Observer, Work } from './outcome.ts';
import { AttachmentFault, problemOf, subjectOf } from './problem.ts';
import { allTo } from './record-writer.ts';
import type { Repair } from './repair.ts';
import type { Failure } from './retries.ts';
import type { SandboxState } from './sandbox-state.ts';
import { warnerFor } from './steps.ts';
import type { Assignment, Providers } from './providers.ts';

export interface ApplierDeps extends Pick<EngineDeps, 'afterReply'> {
  readonly providers: Providers;
  readonly links: Links;
  readonly claims: Claims;
  readonly cleanup: Cleanup;
  readonly repair: Repair;
  readonly grants: Grants;
  /** Resolves once no GC of the network is running. */
  readonly afterGc: (networkName: string) => Promise<void>;
  readonly observer: Observer;
  readonly clock: Clock;
}

/** How an arriving attachment gets its link. `before` is the one that has its interface now. */
type Strategy =
  | { readonly kind: 'add'; readonly before?: undefined }
  | { readonly kind: 'replug'; readonly before: AttachmentRecord; readonly cause: string }
  | { readonly kind: 'update' | 'steps-only'; readonly before: AttachmentRecord };

interface Assigned {
  readonly spec: AttachmentSpec;
  readonly assignment: Assignment;
  readonly grants: HeldGrants | undefined;
  readonly warnings: readonly string[];
  readonly strategy: Strategy;
}

interface Addition extends Assigned {
  readonly id: number;
}

function isInPlace(strategy: Strategy): strategy is Strategy & { readonly kind: 'update' | 'steps-only' } {
  return strategy.kind === 'update' || strategy.kind === 'steps-only';
}

function workOf({ leaving, arriving }: Change): Work {
  if (arriving.length === 0) return 'remove';
  return leaving.length === 0 ? 'add' : 'change';
}

/** Giving such a device back would leave it in the Pod's hands, outside its VLAN. */
function requireNotHeld(going: readonly AttachmentRecord[]): void {
  const held = going.find(({ link }) => link?.heldByPod);
  if (!held) return;
  const why = 'the Pod can use its device until it ends, so the device keeps its settings; recreate the Pod';
  throw new AttachmentFault(problemOf(held.spec, new Fault('DeviceInUse', why)));
}

function notifyAttached(
  sandbox: SandboxState,
  { spec, warnings, strategy }: Addition,
  record: AttachmentRecord,
): void {
  const about = subjectOf(spec);
  warnings.forEach(warnerFor(sandbox, spec));
  if (spec.primary && !spec.network.namespace) return;
  const what = `${about.interface} [${addressesOf(record).join(' ')}] from ${about.network}`;
  const say = (reason: string, message: string): void =>
    sandbox.notify({ type: 'Normal', reason, message, about });
  if (strategy.kind === 'add') say('AddedInterface', `Add ${what}`);
  else if (strategy.kind === 'replug') say('RepluggedInterface', `Replug ${what}, since ${strategy.cause}`);
  else say('ChangedInterface', `Change ${what} in place`);
}

function notifyRemoved(sandbox: SandboxState, { spec }: AttachmentRecord): void {
  const about = subjectOf(spec);
  const message = `Remove ${about.interface} from ${about.network}`;
  sandbox.notify({ type: 'Normal', reason: 'RemovedInterface', message, about });
}

export class Applier {
  readonly #deps: ApplierDeps;
  readonly #additions: Additions;

  constructor(deps: ApplierDeps) {
    this.#deps = deps;
    this.#additions = new Additions({ ...deps, claim: (sandbox, id) => this.#claim(sandbox, id, []) });
  }

  /** For a starting sandbox: all or nothing. What a failure leaves is for the next cleanup. */
  start(sandbox: SandboxState, specs: readonly AttachmentSpec[]): Promise<void> {
    return this.#transact(sandbox, [], specs, false);
  }

  /**
   * For a running sandbox. A change that fails is rolled back and retried, and holds up no other. The exception is
   * the update to the edit of the network that `liveUpdate` names: it stops at its first failure, and is not retried.
   */
  async apply(
    sandbox: SandboxState,
    plan: Plan,
    liveUpdate?: string,
  ): Promise<{ problems: Problem[]; liveUpdateFailure?: Problem }> {
    const { cleanup, observer, clock } = this.#deps;
    const updating = plan.outdated.filter(({ network }) => qualifiedName(network) === liveUpdate);
    const isUpdated = (one: { readonly interface: string }): boolean =>
      updating.some((due) => due.interface === one.interface);
    const problems = plan.problems.filter((problem) => !isUpdated(problem));
    let liveUpdateFailure = plan.problems.find(isUpdated);
    // All removals share one journal write.
    const isHeld = (name: string): boolean =>
      sandbox.secondary().some(({ spec, link }) => spec.interface === name && link?.heldByPod);
    const isShared = (change: Change): boolean => workOf(change) === 'remove' && !change.leaving.some(isHeld);
    const leaving = plan.changes.filter(isShared).flatMap((change) => change.leaving);
    const removal = leaving.length > 0 ? [{ leaving, arriving: [] }] : [];
    for (const change of [...removal, ...plan.changes.filter((one) => !isShared(one))]) {
      if (change.arriving.some(isUpdated)) {
        liveUpdateFailure ??= (await this.#change(sandbox, change))?.problem;
        continue;
      }
      const problem = await sandbox.retries.attempt(canonical(change), async () => {
        const since = clock.now();
        const failure = await this.#change(sandbox, change);
        if (!failure) await cleanup.run(sandbox);
        observer.measure(workOf(change), clock.now() - since, failure?.problem.fault);
        return failure;
      });
      if (problem) problems.push(problem);
    }
    return { problems, liveUpdateFailure };
  }

  /** After a failure, what was working is back before this returns. */
  async #change(sandbox: SandboxState, { leaving: names, arriving }: Change): Promise<Failure | undefined> {
    const { cleanup, repair } = this.#deps;
    const { writer } = sandbox;
    const leaving = sandbox.secondary().filter(({ spec }) => names.includes(spec.interface));
    const subject = arriving[0] ?? leaving[0]?.spec;
    if (!subject) return undefined;
    try {
      await (arriving.length === 0
        ? this.#beginRemoval(sandbox, leaving)
        : this.#transact(sandbox, leaving, arriving, true));
      return undefined;
    } catch (error) {
      const worked = leaving.filter(({ phase }) => phase === 'attached').map(({ id }) => id);
      const disruptive =
        worked.some((id) => writer.get(id).phase !== 'attached') || writer.inPhase('changing').length > 0;
      await cleanup.run(sandbox);
      for (const id of worked.filter((one) => writer.get(one).phase === 'unplugged')) {
        // What cannot come back now is reported and retried by the repair that follows each plan.
        await repair
          .repair(sandbox, id, { kind: 'gone', why: 'the change that replaced it failed' })
          .catch(() => {});
      }
      return { problem: problemOf(subject, error), specs: arriving, disruptive };
    }
  }

  /** Journals that they are to go. Cleanup does the work. */
  async #beginRemoval(sandbox: SandboxState, leaving: readonly AttachmentRecord[]): Promise<void> {
    requireNotHeld(leaving);
    const moves = leaving.map(
      ({ id, phase }) => ({ id, to: phase === 'unplugged' ? 'releasing' : 'removing' }) as const,
    );
    await sandbox.writer.commit(moves, 'intent');
    for (const record of leaving) notifyRemoved(sandbox, record);
  }

  /** After a failure the record is as after a crash at that point. */
  async #transact(
    sandbox: SandboxState,
    leaving: readonly AttachmentRecord[],
    arriving: readonly AttachmentSpec[],
    live: boolean,
  ): Promise<void> {
    const { providers, links, cleanup, afterGc, afterReply } = this.#deps;
    const { writer } = sandbox;
    const assigned = arriving.map((spec) => this.#assign(sandbox, spec, leaving));
    requireNotHeld(
      leaving.filter(
        (one) => !assigned.some(({ strategy }) => isInPlace(strategy) && strategy.before === one),
      ),
    );
    const needNames = assigned
      .filter(({ spec, strategy }) => !isInPlace(strategy) && !spec.prevResult)
      .map(({ spec }) => spec);
    await cleanup.requireFreeNames(sandbox, needNames, leaving);
    const additions = assigned.map((one) => {
      const { id } = writer.insert(
        'claiming',
        { spec: one.spec, grants: one.grants, ...one.assignment },
        one.strategy.before?.id,
      );
      return { ...one, id };
    });
    // A GC that is running has a list without them, and would take their addresses for garbage.
    for (const { network } of arriving) await afterGc(network.config.name);

    await (leaving.length === 0
      ? this.#additions.make(sandbox, additions, live)
      : this.#replace(sandbox, additions, leaving));
    for (const { id } of additions) await admitMade(providers, links.chainOf(sandbox, id), writer.get(id));
    const others = writer.inPhase('attached').filter(({ id }) => !leaving.some((one) => one.id === id));
    const staying = [...others, ...additions].map(({ id }) => id);
    for (const { id, strategy } of additions) {
      if (isInPlace(strategy)) await links.updateSteps(sandbox, strategy.before.id, id, staying);
      else await links.applyLastSteps(sandbox, id, { live, staying });
    }
    for (const { id, strategy } of additions) {
      if (!isInPlace(strategy)) continue;
      await links.dropSteps(sandbox, strategy.before.id, id, staying);
      // A step that has changed or gone may be the one that had set the MAC.
      const { mac } = writer.get(id).link ?? {};
      if (mac !== strategy.before.link?.mac) requireHonoured(writer.get(id));
    }

    // Once the old addresses are released, a power cut must not bring back the record that has them.
    await writer.commit(
      [...allTo('attached', additions), ...allTo('releasing', leaving)],
      leaving.length > 0 ? 'intent' : 'progress',
    );
    const attached = additions.map((addition) => [addition, writer.get(addition.id)] as const);
    const notify = (): void => attached.forEach((one) => notifyAttached(sandbox, ...one));
    if (afterReply && !live) afterReply(notify);
    else notify();
    for (const record of leaving)
      if (!additions.some(({ strategy }) => strategy.before === record)) notifyRemoved(sandbox, record);
  }

  #assign(sandbox: SandboxState, spec: AttachmentSpec, leaving: readonly AttachmentRecord[]): Assigned {
    try {
      const { providers, grants } = this.#deps;
      const attachment = sandbox.attachmentOf(spec);
      const before = leaving.find((one) => one.spec.interface === spec.interface);
      const { assignment, warnings } = providers.assign(attachment, before);
      return {
        spec,
        assignment,
        grants: grants.admit(providers.chainOf(attachment, assignment)),
        warnings,
        strategy: before ? this.#strategyFor(sandbox, before, spec, assignment) : { kind: 'add' },
      };
    } catch (error) {
      throw new AttachmentFault(problemOf(spec, error));
    }
  }

  #strategyFor(
    sandbox: SandboxState,
    before: AttachmentRecord,
    spec: AttachmentSpec,
    assignment: Assignment,
  ): Strategy {
    if (before.phase !== 'attached') return { kind: 'replug', before, cause: 'its link was missing' };
    const old = this.#deps.links.chainOf(sandbox, before.id);
    const next = this.#deps.providers.chainOf(sandbox.attachmentOf(spec), assignment);
    if (!before.shortOfAddresses && onlyStepsDiffer(old, next)) return { kind: 'steps-only', before };
    const cause = replugCause(old, next);
    return cause === undefined ? { kind: 'update', before } : { kind: 'replug', before, cause };
  }

  /** The new addresses are claimed before any working link is touched. */
  async #replace(
    sandbox: SandboxState,
    additions: readonly Addition[],
    leaving: readonly AttachmentRecord[],
  ): Promise<void> {
    const { links } = this.#deps;
    const { writer } = sandbox;
    await writer.save('intent');
    // An interface that stays on its network has the first call on its own addresses.
    const stays = ({ spec, strategy: { before } }: Addition): number =>
      Number(before !== undefined && qualifiedName(before.spec.network) === qualifiedName(spec.network));
    for (const addition of additions.toSorted((a, b) => stays(b) - stays(a)))
      await this.#claimReplacement(sandbox, addition, additions, leaving);

    const going = leaving.filter(
      (one) => !additions.some(({ strategy }) => isInPlace(strategy) && strategy.before === one),
    );
    const working = going.filter(({ phase }) => phase === 'attached');
    if (working.length > 0) await writer.commit(allTo('unplugging', working), 'intent');
    for (const { id } of going.toReversed()) {
      if (writer.get(id).phase !== 'unplugging') continue;
      // The addition may just have claimed its addresses under the same name.
      if (links.chainOf(sandbox, id).driver.mayReleaseAddresses) sandbox.dirty.add('addresses');
      await links.unplug(sandbox, id);
    }

    for (const { id, strategy } of additions) {
      if (isInPlace(strategy)) {
        const { link, state, devices, result } = strategy.before;
        const stages = links.chainOf(sandbox, id).steps.map(({ stage }) => stage);
        const stepStates = Object.fromEntries(
          Object.entries(strategy.before.stepStates ?? {}).filter(([stage]) => stages.includes(stage)),
        );
        await writer.commit(
          [{ id, to: 'changing', fields: { link, state, stepStates, devices, result } }],
          'intent',
        );
        if (strategy.kind === 'update') await links.update(sandbox, strategy.before.id, id);
      } else {
        await writer.commit([{ id, to: 'adding' }], 'intent');
        await links.plug(sandbox, id, { live: true });
      }
    }
  }

  async #claimReplacement(
    sandbox: SandboxState,
    { id, spec, strategy }: Addition,
    additions: readonly Addition[],
    leaving: readonly AttachmentRecord[],
  ): Promise<void> {
    const keepsLease = (one: Pick<Addition, 'id' | 'strategy'>): boolean =>
      one.strategy.kind === 'steps-only' ||
      (one.strategy.kind === 'update' &&
        !!this.#deps.links.chainOf(sandbox, one.id).addresses?.source.needsLink);
    if (strategy.kind === 'steps-only') {
      const { lease, tentative, conflicts } = strategy.before;
      return sandbox.writer.update(id, { lease, tentative, conflicts });
    }
    if (keepsLease({ id, strategy })) return sandbox.writer.update(id, { lease: strategy.before?.lease });
    const others = additions.filter((other) => other.id !== id).map((other) => sandbox.writer.get(other.id));
    // A lease that is kept is not on offer, though its turn to be copied may come later.
    const kept = additions.filter(keepsLease).map((other) => other.strategy.before);
    const offering = leaving.filter((one) => !kept.includes(one));
    return this.#claim(sandbox, id, transferable(spec, offering, others));
  }

  async #claim(sandbox: SandboxState, id: number, held: readonly LeasedAddress[]): Promise<void> {
    const { claims, links, providers } = this.#deps;
    await claims.claim(sandbox, id, held);
    await admitClaimed(providers, links.chainOf(sandbox, id));
  }
}
