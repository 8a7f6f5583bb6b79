// One pass over a running sandbox: finish what is owed, apply what is wanted, repair what broke.
import { type AttachmentSpec, qualifiedName } from '../model/attachment.ts';
import { asFault, Fault } from '../model/fault.ts';
import { mentions } from '../model/network.ts';
import { type Change, type Plan, plan, type Problem } from '../model/plan.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { canonical } from '../model/equality.ts';
import { addressesOf, describeRemark, type Remark } from '../model/status.ts';
import { applyChange, beginRemoval } from './change.ts';
import type { Notice, Wanted } from './parts.ts';
import { healthOf, repair, restoreClaims } from './repair.ts';
import type { Failure } from './retries.ts';
import { settle } from './settle.ts';
import { AttachmentFault, describeProblem, type Site } from './site.ts';

/** How a sandbox stands after a pass. */
export interface Outcome extends Pick<Plan, 'outdated'> {
  /** The attachments that the Pod has now: the primary, then the others in the order of its entries. */
  readonly present: readonly AttachmentRecord[];
  /** What the Pod lacks, or has too much of. */
  readonly problems: readonly Remark[];
  /** Teardown that is still owed. */
  readonly owed: readonly Problem[];
  readonly warnings: readonly string[];
  /** The networks that the Pod asks for, so that a NAD's edit wakes only those that it concerns. */
  readonly networks: readonly string[];
  /** False where what the Pod wants was not known, so that no problem does not mean ready. */
  readonly complete: boolean;
}

function failureOf(spec: AttachmentSpec, error: unknown, all: readonly AttachmentSpec[] = [spec]): Failure {
  const { problem } = error instanceof AttachmentFault ? error : new AttachmentFault({ spec }, error);
  if (problem.fault.reason !== 'PluginFailed') return { problem };
  return { problem, mayAwait: (name) => all.some(({ network }) => mentions(network.config, name)) };
}

/** Tries one piece of work for an attachment, under its own backoff. */
function attempt(
  site: Site,
  name: string,
  { spec }: AttachmentRecord,
  work: () => Promise<void>,
): Promise<Problem | undefined> {
  const run = (): Promise<Failure | undefined> =>
    work().then(
      () => undefined,
      (error: unknown) => failureOf(spec, error),
    );
  return site.retries.attempt(`${name} ${spec.interface}`, run);
}

export function planFor(site: Site, wanted: Wanted | undefined, refresh?: string): Plan | undefined {
  if (!wanted || wanted.entries instanceof Fault) return undefined;
  const present = site
    .standing()
    .map((record) => ({ spec: record.spec, addresses: addressesOf(record), stale: record.shortOfAddresses }));
  return plan(wanted.entries, present, { refresh });
}

/** Applies a change to a running Pod. After a failure, what was working is back before this returns. */
export async function tryChange(
  site: Site,
  { leaving: names, arriving }: Change,
): Promise<Failure | undefined> {
  const leaving = site.standing().filter(({ spec }) => names.includes(spec.interface));
  const working = leaving.filter(({ phase }) => phase === 'attached');
  const subject = arriving[0] ?? leaving[0]?.spec;
  if (!subject) return undefined;
  try {
    await (arriving.length === 0
      ? beginRemoval(site, leaving)
      : applyChange(site, { leaving, arriving, live: true }));
    return undefined;
  } catch (error) {
    const disruptive =
      working.some(({ phase }) => phase !== 'attached') || site.inPhase('changing').length > 0;
    await settle(site);
    for (const record of working.filter(({ phase }) => phase === 'unplugged')) {
      // What cannot come back now is the repair step's, which reports it.
      await repair(site, record, { kind: 'gone', why: 'the change that replaced it failed' }).catch(() => {});
    }
    return { ...failureOf(subject, error, arriving), disruptive };
  }
}

async function applyPlan(site: Site, { changes, problems }: Plan): Promise<Problem[]> {
  const failed = [...problems];
  const removals = changes.filter(({ arriving }) => arriving.length === 0);
  const together =
    removals.length > 0 ? [{ leaving: removals.flatMap(({ leaving }) => leaving), arriving: [] }] : [];
  for (const change of [...together, ...changes.filter(({ arriving }) => arriving.length > 0)]) {
    const work = change.arriving.length === 0 ? 'remove' : change.leaving.length === 0 ? 'add' : 'change';
    const problem = await site.retries.attempt(canonical(change), async () => {
      const since = performance.now();
      const failure = await tryChange(site, change);
      if (!failure) await settle(site);
      site.parts.surroundings.measure(work, since, failure?.problem.fault);
      return failure;
    });
    if (problem) failed.push(problem);
  }
  return failed;
}

async function restoreAllClaims(site: Site): Promise<void> {
  if (!site.doubts.delete('addresses')) return;
  for (const record of site.inPhase('attached', 'unplugging', 'unplugged')) {
    if (await attempt(site, 'restore', record, () => restoreClaims(site, record)))
      site.doubts.add('addresses');
  }
}

async function repairAll(site: Site): Promise<Problem[]> {
  const checking = site.doubts.delete('links');
  const pausedBy = site.parts.surroundings.pausedBy(site.record);
  if (pausedBy !== site.record.pausedBy) {
    site.record.pausedBy = pausedBy;
    await site.trySave();
  }
  const problems: Problem[] = [];
  for (const record of site.standing().filter(({ phase }) => checking || phase !== 'attached')) {
    const problem = await attempt(site, pausedBy === undefined ? 'repair' : 'paused', record, async () => {
      const health = await healthOf(site, record);
      site.absent[health.kind === 'gone' ? 'add' : 'delete'](record);
      if (health.kind === 'healthy') return;
      if (pausedBy !== undefined)
        throw new Fault('RepairPaused', `${health.why}, and ${pausedBy} pauses repair`);
      const since = performance.now();
      await repair(site, record, health).catch((error: unknown) => {
        site.parts.surroundings.measure('repair', since, asFault(error));
        throw error;
      });
      site.parts.surroundings.measure('repair', since);
      site.absent.delete(record);
    });
    if (!problem) continue;
    problems.push(problem);
    site.doubts.add('links');
  }
  return problems;
}

/** Settles under a backoff of its own, so that an edit does not hammer a plugin whose DEL fails. */
async function settleInTime(site: Site): Promise<Problem[]> {
  let owed: Problem[] | undefined;
  const problem = await site.retries.attempt('settle', async () => {
    owed = await settle(site);
    return owed[0] && { problem: owed[0] };
  });
  return owed ?? (problem ? [problem] : []);
}

function remarkOf({ fault, ...subject }: Problem): Remark {
  return { ...subject, reason: fault.reason, message: fault.message, ready: false };
}

function presentIn(site: Site, order: readonly string[]): AttachmentRecord[] {
  const rank = ({ primary, spec }: AttachmentRecord): number =>
    primary ? -1 : order.includes(spec.interface) ? order.indexOf(spec.interface) : order.length;
  return site
    .inPhase('attached')
    .filter((record) => !site.absent.has(record))
    .toSorted((a, b) => rank(a) - rank(b));
}

/** What is wrong, as Warnings. */
export function noticesOf({ problems, owed, warnings }: Outcome): Notice[] {
  const notices = [
    ...problems
      .filter(({ reason }) => reason !== 'TeardownFailed')
      .map((about) => ({ reason: about.reason, message: describeRemark(about), about })),
    ...owed.map((about) => ({
      reason: 'TeardownFailed',
      message: `${describeProblem(about)}; teardown is retried until it succeeds`,
      about,
    })),
    ...warnings.map((message) => ({ reason: 'NetworkWarning', message })),
  ];
  return notices.map((notice) => ({ type: 'Warning', ...notice }));
}

export async function teardownPass(site: Site): Promise<Outcome> {
  return {
    problems: [],
    owed: await settleInTime(site),
    warnings: [],
    networks: [],
    outdated: [],
    present: [],
    complete: false,
  };
}

export async function runningPass(site: Site): Promise<Outcome> {
  await settleInTime(site);
  await restoreAllClaims(site);
  const wanted = await site.parts.surroundings.wanted(site.record);
  const planned = planFor(site, wanted);
  const failed = planned ? await applyPlan(site, planned) : [];
  await restoreAllClaims(site);
  const broken = await repairAll(site);
  const owed = await settleInTime(site);
  const lingering = owed.filter((one) =>
    site.inPhase('removing').some(({ spec }) => spec.interface === one.interface),
  );
  const unread = wanted?.entries instanceof Fault ? [wanted.entries] : [];
  return {
    problems: [
      ...unread.map(({ reason, message }) => ({
        reason,
        message: `${message}; the interfaces stay as they are`,
        ready: false,
      })),
      ...[...failed, ...broken].map(remarkOf),
      ...lingering.map((problem) => ({ ...remarkOf(problem), reason: 'TeardownFailed' })),
    ],
    owed,
    warnings: wanted?.warnings ?? [],
    networks:
      wanted && !(wanted.entries instanceof Fault)
        ? wanted.entries.map(({ selection }) => qualifiedName(selection))
        : [],
    outdated: planned?.outdated ?? [],
    present: presentIn(site, planned?.order ?? []),
    complete: wanted !== undefined,
  };
}

/** Brings the sandbox's attachments of one network up to that network's present config. */
export async function refreshPass(site: Site, network: string): Promise<Problem | undefined> {
  const wanted = await site.parts.surroundings.wanted(site.record);
  const outdated =
    planFor(site, wanted)?.outdated.filter((one) => qualifiedName(one.network) === network) ?? [];
  const isDue = ({ interface: name }: { interface: string }): boolean =>
    outdated.some((one) => one.interface === name);
  const planned = planFor(site, wanted, network);
  const refused = planned?.problems.find(isDue);
  if (refused) return refused;
  for (const change of planned?.changes.filter(({ arriving }) => arriving.some(isDue)) ?? []) {
    const failure = await tryChange(site, change);
    if (failure) return failure.problem;
  }
  return undefined;
}
