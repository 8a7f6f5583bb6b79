import type { AttachmentRecord } from '../model/record.ts';
import { nativeOf, onlyRouteDiffers } from './assignment.ts';
import { addressingOf, announce, mergeDeviceInfo, nativeResult } from './plug.ts';
import type { Site } from './site.ts';

/** Turns `from` into `to` on the link that they share. With the two swapped, it undoes that from any point. */
export async function changeInPlace(site: Site, from: AttachmentRecord, to: AttachmentRecord): Promise<void> {
  const [before, after, link] = [nativeOf(site, from), nativeOf(site, to), to.link];
  if (!before || !after || !link || (from !== to && onlyRouteDiffers(from, to))) return;
  const updated = await site.step('update', to, () => after.driver.update(before.job, after.job, link));
  const deviceInfo = mergeDeviceInfo(to.spec.device?.info, updated.deviceInfo);
  site.update(to, { link: { ...updated, deviceInfo } });
  const { index } = updated;
  const change = { before: addressingOf(before), after: addressingOf(after), live: true };
  if (index !== undefined && from !== to) {
    await site.step('configure', to, () =>
      site.parts.podNetns.configure(site.record.sandbox.netns, index, change),
    );
  }
  if (to.spec.network.config.plugins.length === 1) to.result = nativeResult(after, updated);
  announce(site, to);
}
