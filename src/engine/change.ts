// One change, as a transaction: nothing of the old is given up before the new is whole and in the journal.
import type { LeasedAddress } from '../model/address-source.ts';
import { type AttachmentSpec, qualifiedName } from '../model/attachment.ts';
import { Fault } from '../model/fault.ts';
import { withoutPrefix } from '../model/ip.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { addressesOf } from '../model/status.ts';
import { assign, executesIpam, onlyRouteDiffers, replugCause, sourceOf } from './assignment.ts';
import { changeInPlace } from './in-place.ts';
import { type Moment, plug } from './plug.ts';
import { settle } from './settle.ts';
import { AttachmentFault, type Site } from './site.ts';
import { keepingDefaultRoutes, steer } from './steering.ts';
import { MAX_UNDO_FAILURES, unplug } from './unplug.ts';

interface Arrival {
  readonly record: AttachmentRecord;
  readonly warnings: readonly string[];
  /** What has its interface now. */
  readonly before?: AttachmentRecord;
  /** Why it cannot stay on that one's link. */
  readonly replug?: string;
}

export interface Transaction extends Moment {
  readonly leaving: readonly AttachmentRecord[];
  readonly arriving: readonly AttachmentSpec[];
  /** The interface of the primary network, where that is among the arriving. */
  readonly primary?: string;
}

/** An executed plugin's late DEL, like a removal with no index, finds its link by name: that name must wait. */
export async function requireFreeNames(
  site: Site,
  records: readonly AttachmentRecord[],
  leaving: readonly AttachmentRecord[] = [],
): Promise<void> {
  if (records.length === 0) return;
  // A failed ADD whose DEL fails too gets one last try, and then makes way for the next.
  const failed = site
    .inPhase('removing')
    .filter((one) => one.undoFailures && records.some(({ spec }) => spec.interface === one.spec.interface));
  for (const record of failed) record.undoFailures = MAX_UNDO_FAILURES;
  if (failed.length > 0) await settle(site);
  const links = await site.parts.podNetns.links(site.record.sandbox.netns);
  for (const record of records) {
    const name = record.spec.interface;
    const refuse = (why: string): never => {
      throw new AttachmentFault(record, new Fault('InterfaceInUse', why));
    };
    if (site.inPhase('removing').some(({ spec }) => spec.interface === name)) {
      refuse('the interface that had this name is still being removed');
    }
    const holder = links.find((link) => link.name === name);
    if (holder && !leaving.some(({ link }) => link?.index === holder.index)) {
      refuse('the Pod already has a link of this name; choose another "interface"');
    }
  }
}

function arrivalOf(site: Site, spec: AttachmentSpec, { leaving, primary }: Transaction): Arrival {
  try {
    const { record, warnings } = assign(site, spec, spec.interface === primary);
    const before = leaving.find((one) => one.spec.interface === spec.interface);
    return { record, warnings, before, replug: before && replugCause(site, before, record) };
  } catch (error) {
    throw new AttachmentFault({ spec }, error);
  }
}

function staysOnLink(arrival: Arrival): arrival is Arrival & { before: AttachmentRecord } {
  return arrival.before !== undefined && arrival.replug === undefined;
}

async function claim(site: Site, record: AttachmentRecord, held: readonly LeasedAddress[]): Promise<void> {
  const addresses = sourceOf(site, record);
  if (!addresses) return;
  const lease = await site.step('claim', record, () => addresses.source.claim(addresses.job, held));
  site.update(record, { lease });
}

function requestsOf({ spec: { selection } }: AttachmentRecord): string[] {
  return [selection.ips, selection.cniArgs?.['ips']]
    .flat()
    .filter((ip) => typeof ip === 'string')
    .map(withoutPrefix);
}

/** Each arrival may take over what the leaving hold, its own interface's first, unless another asks for it. */
async function claimInTurn(
  site: Site,
  arrivals: readonly Arrival[],
  leaving: readonly AttachmentRecord[],
): Promise<void> {
  for (const arrival of arrivals) {
    const { record, before } = arrival;
    if (staysOnLink(arrival) && (executesIpam(record) || onlyRouteDiffers(arrival.before, record))) {
      site.update(record, { lease: arrival.before.lease });
      continue;
    }
    const others = arrivals.map((other) => other.record).filter((other) => other !== record);
    const requested = new Set(others.flatMap(requestsOf));
    const own = new Set(requestsOf(record));
    const taken = new Set(others.flatMap(({ lease }) => lease?.ips ?? []).map((ip) => ip.claim));
    const held = [...new Set([before, ...leaving])]
      .flatMap((one) => one?.lease?.ips ?? [])
      .filter((ip) => ip.claim === undefined || !taken.has(ip.claim))
      .filter(({ address }) => own.has(withoutPrefix(address)) || !requested.has(withoutPrefix(address)));
    await claim(site, record, held);
  }
}

export function plugIn(site: Site, record: AttachmentRecord, moment: Moment): Promise<void> {
  return moment.live
    ? keepingDefaultRoutes(site, record, () => plug(site, record, moment))
    : plug(site, record, moment);
}

/**
 * With nothing leaving, one journal write covers it all, and the claims overlap the links before them. The node's
 * own primary plugin loads while that write is synced.
 */
async function addAll(site: Site, records: readonly AttachmentRecord[], moment: Moment): Promise<void> {
  let started = 0;
  const cleared = site.advance(
    records.map((one) => [one, 'adding']),
    'intent',
  );
  const claims = records.map((record) => cleared.then(() => claim(site, record, [])));
  for (const pending of claims) pending.catch(() => {});
  try {
    for (const [at, record] of records.entries()) {
      // A primary network from a file has neither source nor driver, and its plugin waits for `cleared` itself.
      if (!record.primary || record.spec.network.namespace) await claims[at];
      started++;
      await plugIn(site, record, { ...moment, cleared });
    }
  } catch (error) {
    await Promise.allSettled(claims);
    for (const record of records.slice(started)) record.phase = 'claiming';
    throw error;
  }
}

async function replace(site: Site, arrivals: readonly Arrival[], transaction: Transaction): Promise<void> {
  const { leaving } = transaction;
  await site.save('intent');
  await claimInTurn(site, arrivals, leaving);

  const inPlace = arrivals.filter(staysOnLink);
  const going = site
    .inPhase('attached', 'unplugging')
    .filter((one) => leaving.includes(one) && !inPlace.some(({ before }) => before === one));
  if (going.length > 0) {
    await steer(
      site,
      site.inPhase('attached').filter((one) => !going.includes(one)),
    );
    await site.advance(
      going.map((one) => [one, 'unplugging']),
      'intent',
    );
    for (const record of going.toReversed()) {
      await unplug(site, record);
      record.phase = 'unplugged';
      // The real host-local frees by owner, and so also what the arrivals have just claimed under that name.
      if (!record.driver) site.doubts.add('addresses');
    }
  }
  for (const arrival of arrivals) {
    const { record } = arrival;
    if (staysOnLink(arrival)) {
      const { link, state, devices, result } = arrival.before;
      Object.assign(record, {
        phase: 'changing',
        state,
        devices,
        result,
      } satisfies Partial<AttachmentRecord>);
      site.update(record, { link });
      await site.save('intent');
      await changeInPlace(site, arrival.before, record);
    } else {
      await site.advance([[record, 'adding']], 'intent');
      await plugIn(site, record, transaction);
    }
  }
}

function tell(site: Site, { record, warnings, before, replug }: Arrival): void {
  const { interface: name, network } = record.spec;
  for (const warning of warnings) {
    const message = `${name} (${qualifiedName(network)}): ${warning}`;
    site.notify({ type: 'Warning', reason: 'NetworkWarning', message }, record);
  }
  if (record.primary && !network.namespace) return;
  const what = `${name} [${addressesOf(record).join(' ')}] from ${qualifiedName(network)}`;
  const say = (reason: string, message: string): void =>
    site.notify({ type: 'Normal', reason, message }, record);
  if (!before) say('AddedInterface', `Add ${what}`);
  else if (replug) say('RepluggedInterface', `Replug ${what}, since ${replug}`);
  else say('ChangedInterface', `Change ${what} in place`);
}

/** After a failure the record is as after a crash at that point, and `settle` undoes the change. */
export async function applyChange(site: Site, transaction: Transaction): Promise<void> {
  const { leaving, arriving } = transaction;
  const arrivals = arriving.map((spec) => arrivalOf(site, spec, transaction));
  const records = arrivals.map(({ record }) => record);
  await requireFreeNames(
    site,
    arrivals.filter((one) => !staysOnLink(one)).map(({ record }) => record),
    leaving,
  );

  for (const { record, before } of arrivals) {
    const all = site.record.attachments;
    all.splice(before ? all.indexOf(before) + 1 : all.length, 0, record);
  }
  await (leaving.length === 0 ? addAll(site, records, transaction) : replace(site, arrivals, transaction));
  await steer(
    site,
    [...site.inPhase('attached').filter((one) => !leaving.includes(one)), ...records],
    records,
  );
  const commit = [
    ...records.map((one) => [one, 'attached'] as const),
    ...leaving.map((one) => [one, 'releasing'] as const),
  ];
  await site.advance(commit, leaving.length > 0 ? 'intent' : 'progress');
  for (const arrival of arrivals) tell(site, arrival);
  for (const record of leaving.filter((one) => !arrivals.some(({ before }) => before === one)))
    tellRemoved(site, record);
}

function tellRemoved(site: Site, { spec }: AttachmentRecord): void {
  const message = `Remove ${spec.interface} from ${qualifiedName(spec.network)}`;
  site.notify({ type: 'Normal', reason: 'RemovedInterface', message }, { spec });
}

/** Journals that these attachments are to go. `settle` does the work. */
export async function beginRemoval(site: Site, leaving: readonly AttachmentRecord[]): Promise<void> {
  await site.advance(
    leaving.map((one) => [one, one.phase === 'unplugged' ? 'releasing' : 'removing']),
    'intent',
  );
  for (const record of leaving) tellRemoved(site, record);
}
