import { qualifiedName } from '../model/attachment.ts';
import type { Health } from '../model/driver.ts';
import { Fault } from '../model/fault.ts';
import { withoutPrefix } from '../model/ip.ts';
import { membersOf } from '../model/network.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { EMPTY_RESULT } from '../model/result.ts';
import { addressesOf } from '../model/status.ts';
import { executesIpam, nativeOf, sourceOf } from './assignment.ts';
import { plugIn, requireFreeNames } from './change.ts';
import { checkExecutedLink } from './executed-link.ts';
import { changeInPlace } from './in-place.ts';
import { callOf } from './plug.ts';
import type { Site } from './site.ts';
import { steer, steeredResult } from './steering.ts';
import { unplug } from './unplug.ts';

export function healthOf(site: Site, record: AttachmentRecord): Promise<Health> {
  return site.step('check', record, async (): Promise<Health> => {
    const [native, link] = [nativeOf(site, record), record.link];
    if (record.phase !== 'attached' || !link) return { kind: 'gone', why: 'its link is gone' };
    return native
      ? native.driver.check(native.job, link)
      : checkExecutedLink(site.parts.podNetns, site.record.sandbox.netns, link);
  });
}

/** Makes an unplugged attachment's link again, with the name, MAC and addresses that it had. */
async function replug(site: Site, record: AttachmentRecord): Promise<void> {
  await requireFreeNames(site, [record]);
  await site.advance([[record, 'unplugging']], 'intent');
  try {
    await plugIn(site, record, { live: true });
    await steer(site, [...site.inPhase('attached'), record], [record]);
    await site.advance([[record, 'attached']], 'progress');
  } catch (error) {
    // If this fails too, the record stays `unplugging` and the next pass finishes it.
    await unplug(site, record).then(
      () => (record.phase = 'unplugged'),
      () => {},
    );
    await site.trySave();
    throw error;
  }
}

export async function repair(site: Site, record: AttachmentRecord, health: Health): Promise<void> {
  if (health.kind === 'healthy') return;
  if (health.kind === 'broken') {
    await changeInPlace(site, record, record);
    await site.trySave();
  } else {
    if (record.phase !== 'unplugged') {
      await site.advance([[record, 'unplugging']], 'intent');
      await steer(site, site.inPhase('attached'));
      await unplug(site, record);
      record.phase = 'unplugged';
    }
    await replug(site, record);
  }
  const message = `Repair ${record.spec.interface} from ${qualifiedName(record.spec.network)}: ${health.why}`;
  site.notify({ type: 'Normal', reason: 'RepairedInterface', message }, record);
}

/** Makes the attachment's claims again. An address that another owner has by now leaves the link at once. */
export async function restoreClaims(site: Site, record: AttachmentRecord): Promise<void> {
  const [addresses, lease] = [sourceOf(site, record), record.lease];
  if (!addresses || !lease) return;
  const lost = (await site.step('restore', record, () => addresses.source.restore(addresses.job, lease))).map(
    ({ address }) => address,
  );
  if (lost.length === 0) return;
  const kept = <T extends { address: string }>(ips: readonly T[]): T[] =>
    ips.filter(({ address }) => !lost.includes(address));
  const after = { ...lease, ips: kept(lease.ips), routes: [] };
  const index = record.link?.index;
  if (index !== undefined) {
    const change = { before: lease, after, live: true };
    await site.step('configure', record, () =>
      site.parts.podNetns.configure(site.record.sandbox.netns, index, change),
    );
  }
  site.update(record, { lease: after });
  record.result &&= { ...record.result, ips: kept(record.result.ips), routes: [] };
  if (record.link && !record.driver)
    site.update(record, { link: { ...record.link, details: { ...record.link.details, addresses: [] } } });
  record.shortOfAddresses = true;
  await site.trySave();
  const message = `${record.spec.interface} gave up ${lost.map(withoutPrefix).join(', ')}, which another owner has claimed`;
  site.notify({ type: 'Warning', reason: 'AddressLost', message }, record);
}

/** CNI's CHECK of one attachment. Unlike repair, it also objects to what the Pod did. */
export async function verify(site: Site, record: AttachmentRecord): Promise<void> {
  const health = await healthOf(site, record);
  await site.step('verify', record, async () => {
    if (health.kind !== 'healthy') throw new Fault('LinkNotFound', health.why);
    const links = await site.parts.podNetns.links(site.record.sandbox.netns);
    const link = record.driver && links.find(({ index }) => index === record.link?.index);
    const missing = link && addressesOf(record).find((address) => !link.addresses.includes(address));
    if (missing) throw new Fault('AddressUnavailable', `the link does not have its address ${missing}`);
    const prevResult = steeredResult(site.record, record, record.result ?? EMPTY_RESULT);
    for (const [member, plugin] of membersOf(record.spec).entries()) {
      if (record.driver?.member === member && !executesIpam(record)) continue;
      await site.parts.plugins.check({ ...callOf(site, record, plugin, member), prevResult });
    }
  });
}
