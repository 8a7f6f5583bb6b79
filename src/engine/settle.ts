// Finishes what a record owes, from the journal alone: rollback, crash recovery and teardown are one path.
import { messageOf } from '../model/fault.ts';
import type { Problem } from '../model/plan.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { same } from '../model/equality.ts';
import { sourceOf } from './assignment.ts';
import { changeInPlace } from './in-place.ts';
import { AttachmentFault, type Site } from './site.ts';
import { steer } from './steering.ts';
import { unplug } from './unplug.ts';

async function revert(site: Site, changed: AttachmentRecord): Promise<void> {
  const original = site.inPhase('attached').find(({ spec }) => spec.interface === changed.spec.interface);
  if (original && !site.record.deleted && site.netns() !== undefined) {
    await changeInPlace(site, changed, original).catch((error: unknown) => {
      site.parts.log.warn(
        { ...site.logFields(), cause: messageOf(error) },
        'cannot undo a change in place; replugging',
      );
      original.phase = 'unplugging';
    });
  }
  changed.phase = 'releasing';
}

async function abandonUncommitted(site: Site): Promise<void> {
  for (const record of site.inPhase('claiming', 'adding', 'changing').toReversed()) {
    if (record.phase === 'changing') await revert(site, record);
    else record.phase = record.phase === 'adding' ? 'removing' : 'releasing';
    // It may have taken over claims that the attachments which stay still need.
    if (site.standing().some(({ lease }) => lease)) site.doubts.add('addresses');
  }
  if (!site.record.deleted) return;
  for (const record of site.inPhase('attached', 'unplugging')) record.phase = 'removing';
  for (const record of site.inPhase('unplugged')) record.phase = 'releasing';
}

/** Each retry of a claim that fails in an outage leaves the same release owed. One of them does for all. */
function forgetRepeats({ record }: Site): void {
  const isBlind = ({ phase, lease, devices }: AttachmentRecord): boolean =>
    phase === 'releasing' && !lease && !devices;
  record.attachments = record.attachments.filter(
    (one, at, all) =>
      !isBlind(one) || all.findIndex((other) => isBlind(other) && same(other.spec, one.spec)) === at,
  );
}

async function takeDown(site: Site, record: AttachmentRecord): Promise<void> {
  await unplug(site, record);
  record.phase = record.phase === 'removing' ? 'releasing' : 'unplugged';
  // A replay of the removal must never meet the device's next owner.
  if (record.devices) await site.trySave();
}

async function release(site: Site, record: AttachmentRecord): Promise<void> {
  record.devices = undefined;
  const others = site.record.attachments.filter(({ phase }) => phase !== 'releasing');
  const keep = new Set(others.flatMap(({ lease }) => lease?.ips ?? []).flatMap(({ claim }) => claim ?? []));
  const addresses = sourceOf(site, record);
  if (addresses)
    await site.step('release', record, () => addresses.source.release(addresses.job, record.lease, keep));
  site.record.attachments = site.record.attachments.filter((one) => one !== record);
  site.reindex();
}

/** Returns what is still owed, and why. One attachment's failure does not stop the others. */
export async function settle(site: Site): Promise<Problem[]> {
  const owes =
    site.record.deleted ||
    site.record.attachments.some(({ phase }) => phase !== 'attached' && phase !== 'unplugged');
  if (!owes) return [];
  const problems: Problem[] = [];
  const attempt = (record: AttachmentRecord, work: Promise<void>): Promise<void> =>
    work.catch((error: unknown) => {
      problems.push((error instanceof AttachmentFault ? error : new AttachmentFault(record, error)).problem);
    });

  const changed = site.inPhase('changing').map(({ spec }) => spec.interface);
  await abandonUncommitted(site);
  forgetRepeats(site);
  if (!site.record.deleted) {
    const attached = site.inPhase('attached');
    await steer(
      site,
      attached,
      attached.filter(({ spec }) => changed.includes(spec.interface)),
    ).catch((error: unknown) => {
      site.parts.log.warn({ ...site.logFields(), cause: messageOf(error) }, 'cannot set the default route');
    });
  }
  for (const record of site.inPhase('removing', 'unplugging').toReversed())
    await attempt(record, takeDown(site, record));
  await Promise.all(site.inPhase('releasing').map((record) => attempt(record, release(site, record))));
  if (!site.record.deleted || site.record.attachments.length > 0) await site.trySave();
  return problems;
}
