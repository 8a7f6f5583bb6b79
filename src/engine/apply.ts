// Applies a plan. Each change is a transaction: nothing of the old is given up before the new is whole and journaled.
import { type AttachmentSpec, qualifiedName } from '../model/attachment.ts';
import { canonical } from '../model/equality.ts';
import type { Change, Plan, Problem } from '../model/plan.ts';
import { type AttachmentRecord, stageOf } from '../model/record.ts';
import { addressesOf } from '../model/status.ts';
import type { Clock } from '../runtime/clock.ts';
import { type Claims, transferable } from './claims.ts';
import type { Cleanup } from './cleanup.ts';
import { onlyStepsDiffer, replugCause } from './in-place.ts';
import type { Links } from './link.ts';
import type { Observer, Work } from './outcome.ts';
import { AttachmentFault, problemOf, subjectOf } from './problem.ts';
import { allTo } from './record-writer.ts';
import type { Repair } from './repair.ts';
import type { Failure } from './retries.ts';
import type { SandboxState } from './sandbox-state.ts';
import type { Assignment, Workers } from './workers.ts';

export interface ApplierDeps {
  readonly workers: Workers;
  readonly links: Links;
  readonly claims: Claims;
  readonly cleanup: Cleanup;
  readonly repair: Repair;
  /** Resolves once no GC of the network is running. */
  readonly afterGc: (networkName: string) => Promise<void>;
  readonly observer: Observer;
  readonly clock: Clock;
}

/** How an arriving attachment gets its link. `before` is the one that has its interface now. */
type Way =
  | { readonly kind: 'add'; readonly before?: undefined }
  | { readonly kind: 'replug'; readonly before: AttachmentRecord; readonly cause: string }
  | { readonly kind: 'update' | 'steps-only'; readonly before: AttachmentRecord };

interface Assigned {
  readonly spec: AttachmentSpec;
  readonly assignment: Assignment;
  readonly warnings: readonly string[];
  readonly way: Way;
}

interface Arrival extends Assigned {
  readonly id: number;
}

function isInPlace(way: Way): way is Way & { readonly kind: 'update' | 'steps-only' } {
  return way.kind === 'update' || way.kind === 'steps-only';
}

function workOf({ leaving, arriving }: Change): Work {
  if (arriving.length === 0) return 'remove';
  return leaving.length === 0 ? 'add' : 'change';
}

function notifyArrived(sandbox: SandboxState, { id, spec, warnings, way }: Arrival): void {
  const about = subjectOf(spec);
  for (const warning of warnings) {
    const message = `${about.interface} (${about.network}): ${warning}`;
    sandbox.notify({ type: 'Warning', reason: 'NetworkWarning', message, about });
  }
  if (spec.primary && !spec.network.namespace) return;
  const what = `${about.interface} [${addressesOf(sandbox.writer.get(id)).join(' ')}] from ${about.network}`;
  const say = (reason: string, message: string): void =>
    sandbox.notify({ type: 'Normal', reason, message, about });
  if (way.kind === 'add') say('AddedInterface', `Add ${what}`);
  else if (way.kind === 'replug') say('RepluggedInterface', `Replug ${what}, since ${way.cause}`);
  else say('ChangedInterface', `Change ${what} in place`);
}

function notifyRemoved(sandbox: SandboxState, { spec }: AttachmentRecord): void {
  const about = subjectOf(spec);
  const message = `Remove ${about.interface} from ${about.network}`;
  sandbox.notify({ type: 'Normal', reason: 'RemovedInterface', message, about });
}

export class Applier {
  readonly #deps: ApplierDeps;

  constructor(deps: ApplierDeps) {
    this.#deps = deps;
  }

  /** For a starting sandbox: all or nothing. What a failure leaves is for the next cleanup. */
  start(sandbox: SandboxState, specs: readonly AttachmentSpec[]): Promise<void> {
    return this.#transact(sandbox, [], specs, false);
  }

  /**
   * For a running sandbox. A change that fails is rolled back and retried, and holds up no other. The exception is
   * the update to the edit of the network that `refresh` names: it stops at its first failure, and is not retried.
   */
  async apply(
    sandbox: SandboxState,
    plan: Plan,
    refresh?: string,
  ): Promise<{ problems: Problem[]; refreshFailure?: Problem }> {
    const { cleanup, observer, clock } = this.#deps;
    const refreshing = plan.outdated.filter(({ network }) => qualifiedName(network) === refresh);
    const isRefreshed = (one: { readonly interface: string }): boolean =>
      refreshing.some((due) => due.interface === one.interface);
    const problems = plan.problems.filter((problem) => !isRefreshed(problem));
    let refreshFailure = plan.problems.find(isRefreshed);
    // All removals share one journal write.
    const leaving = plan.changes
      .filter((change) => workOf(change) === 'remove')
      .flatMap((change) => change.leaving);
    const removal = leaving.length > 0 ? [{ leaving, arriving: [] }] : [];
    for (const change of [...removal, ...plan.changes.filter((one) => workOf(one) !== 'remove')]) {
      if (change.arriving.some(isRefreshed)) {
        refreshFailure ??= (await this.#change(sandbox, change))?.problem;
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
    return { problems, refreshFailure };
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
    const { links, cleanup, afterGc } = this.#deps;
    const { writer } = sandbox;
    const assigned = arriving.map((spec) => this.#assign(sandbox, spec, leaving));
    const needNames = assigned
      .filter(({ spec, way }) => !isInPlace(way) && !spec.prevResult)
      .map(({ spec }) => spec);
    await cleanup.requireFreeNames(sandbox, needNames, leaving);
    const arrivals = assigned.map((one) => {
      const { id } = writer.insert('claiming', { spec: one.spec, ...one.assignment }, one.way.before?.id);
      return { ...one, id };
    });
    // A GC that is running has a list without them, and would take their addresses for garbage.
    for (const { network } of arriving) await afterGc(network.config.name);

    await (leaving.length === 0
      ? this.#addAll(sandbox, arrivals, live)
      : this.#replace(sandbox, arrivals, leaving));
    const others = writer.inPhase('attached').filter(({ id }) => !leaving.some((one) => one.id === id));
    const staying = [...others, ...arrivals].map(({ id }) => id);
    for (const { id, way } of arrivals) {
      if (isInPlace(way)) await links.updateSteps(sandbox, way.before.id, id, staying);
      else await links.applyLastSteps(sandbox, id, { live, staying });
    }
    for (const { id, way } of arrivals)
      if (isInPlace(way)) await links.dropSteps(sandbox, way.before.id, id, staying);

    // Once the old addresses are released, a power cut must not bring back the record that has them.
    await writer.commit(
      [...allTo('attached', arrivals), ...allTo('releasing', leaving)],
      leaving.length > 0 ? 'intent' : 'progress',
    );
    for (const arrival of arrivals) notifyArrived(sandbox, arrival);
    for (const record of leaving)
      if (!arrivals.some(({ way }) => way.before === record)) notifyRemoved(sandbox, record);
  }

  #assign(sandbox: SandboxState, spec: AttachmentSpec, leaving: readonly AttachmentRecord[]): Assigned {
    try {
      const { assignment, warnings } = this.#deps.workers.assign(sandbox.attachmentOf(spec));
      const before = leaving.find((one) => one.spec.interface === spec.interface);
      return {
        spec,
        assignment,
        warnings,
        way: before ? this.#wayFrom(sandbox, before, spec, assignment) : { kind: 'add' },
      };
    } catch (error) {
      throw new AttachmentFault(problemOf(spec, error));
    }
  }

  #wayFrom(
    sandbox: SandboxState,
    before: AttachmentRecord,
    spec: AttachmentSpec,
    assignment: Assignment,
  ): Way {
    if (before.phase !== 'attached') return { kind: 'replug', before, cause: 'its link was missing' };
    const old = this.#deps.links.chainOf(sandbox, before.id);
    const next = this.#deps.workers.chainOf(sandbox.attachmentOf(spec), assignment);
    if (!before.shortOfAddresses && onlyStepsDiffer(old, next)) return { kind: 'steps-only', before };
    const cause = replugCause(old, next);
    return cause === undefined ? { kind: 'update', before } : { kind: 'replug', before, cause };
  }

  /** With nothing leaving, one journal write covers all, and each claim overlaps the links before it. */
  async #addAll(sandbox: SandboxState, arrivals: readonly Arrival[], live: boolean): Promise<void> {
    const { links, claims } = this.#deps;
    const { writer } = sandbox;
    await writer.commit(allTo('adding', arrivals), 'intent');
    const claimed = arrivals.map(({ id }) => claims.claim(sandbox, id, []));
    const allClaimed = Promise.allSettled(claimed);
    let begun = 0;
    try {
      for (const { id } of arrivals) {
        await claimed[begun];
        begun++;
        await links.plug(sandbox, id, { live });
      }
    } catch (error) {
      await allClaimed;
      writer.move(...allTo('claiming', arrivals.slice(begun)));
      throw error;
    }
  }

  /** The new addresses are claimed before any working link is touched. */
  async #replace(
    sandbox: SandboxState,
    arrivals: readonly Arrival[],
    leaving: readonly AttachmentRecord[],
  ): Promise<void> {
    const { links } = this.#deps;
    const { writer } = sandbox;
    await writer.save('intent');
    for (const arrival of arrivals) await this.#claimInstead(sandbox, arrival, arrivals, leaving);

    const going = leaving.filter((one) => !arrivals.some(({ way }) => isInPlace(way) && way.before === one));
    const working = going.filter(({ phase }) => phase === 'attached');
    if (working.length > 0) await writer.commit(allTo('unplugging', working), 'intent');
    for (const { id } of going.toReversed()) {
      if (writer.get(id).phase !== 'unplugging') continue;
      // A plugin's DEL frees addresses by interface name, and so also those that were just claimed under that name.
      sandbox.dirty.add('addresses');
      await links.unplug(sandbox, id);
    }

    for (const { id, way, assignment } of arrivals) {
      if (isInPlace(way)) {
        const { link, state, devices, result } = way.before;
        const stages = assignment.steps.map(stageOf);
        const stepStates = Object.fromEntries(
          Object.entries(way.before.stepStates ?? {}).filter(([stage]) => stages.includes(stage)),
        );
        await writer.commit(
          [{ id, to: 'changing', fields: { link, state, stepStates, devices, result } }],
          'intent',
        );
        if (way.kind === 'update') await links.update(sandbox, way.before.id, id);
      } else {
        await writer.commit([{ id, to: 'adding' }], 'intent');
        await links.plug(sandbox, id, { live: true });
      }
    }
  }

  async #claimInstead(
    sandbox: SandboxState,
    { id, spec, way }: Arrival,
    arrivals: readonly Arrival[],
    leaving: readonly AttachmentRecord[],
  ): Promise<void> {
    const { links, claims } = this.#deps;
    const leaseIsTheLinks = way.kind === 'update' && links.chainOf(sandbox, id).addresses?.source.needsLink;
    if (way.kind === 'steps-only' || leaseIsTheLinks)
      return sandbox.writer.update(id, { lease: way.before.lease });
    const others = arrivals.filter((other) => other.id !== id).map((other) => sandbox.writer.get(other.id));
    return claims.claim(sandbox, id, transferable(spec, leaving, others));
  }
}
