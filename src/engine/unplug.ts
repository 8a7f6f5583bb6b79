import { messageOf } from '../model/fault.ts';
import { membersOf } from '../model/network.ts';
import type { PluginCall } from '../model/plugins.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { executesIpam, nativeOf } from './assignment.ts';
import { callOf } from './plug.ts';
import type { Site } from './site.ts';

/** The link, if it is still in the sandbox. Only a link with no known index is looked for by name. */
async function leftover(site: Site, { link, spec }: AttachmentRecord): Promise<number | undefined> {
  const netns = site.netns();
  if (netns === undefined || (link && link.index === undefined)) return undefined;
  const links = await site.parts.interior.links(netns);
  return links.find(({ index, name }) => (link ? index === link.index : name === spec.interface))?.index;
}

async function removeMember(
  site: Site,
  record: AttachmentRecord,
  call: PluginCall,
  member: number,
): Promise<void> {
  const native = call.ipam === 'only' ? nativeOf(site, record) : undefined;
  // A driver that prepares has changed nothing until its state is in the journal.
  if (native && (record.state || !native.driver.prepare)) {
    await site.step('remove', record, () => native.driver.remove(native.job, record.link, call.netns));
  }
  if (native && !executesIpam(record)) return;
  try {
    await site.step(`${call.plugin.type} DEL`, record, () => site.parts.plugins.del(call));
  } catch (error) {
    // A plugin that refuses a config refuses its DEL too, and always will.
    if (member !== record.failedAt) throw error;
    site.parts.log.debug({ ...site.logFields(), cause: messageOf(error) }, 'DEL failed as its ADD did');
  }
}

/** Runs the chain's DEL, in reverse and past failures. It succeeds only once the link is gone. */
export async function unplug(site: Site, record: AttachmentRecord): Promise<void> {
  const members = [...membersOf(record.spec).entries()].slice(0, (record.failedAt ?? Infinity) + 1);
  const failures: unknown[] = [];
  for (const [member, plugin] of members.toReversed()) {
    await removeMember(site, record, callOf(site, record, plugin, member), member).catch((error: unknown) => {
      failures.push(error);
    });
  }
  if (failures.length > 0) throw failures[0];
  if (!record.driver && !record.primary && members.length > 0) {
    // A plugin looks for its link by name, and misses one that the Pod renamed.
    await site.step('remove leftover', record, async () => {
      const index = await leftover(site, record);
      if (index !== undefined) await site.parts.interior.removeLink(site.record.sandbox.netns, index);
    });
  }
  if (!record.primary) await site.parts.deviceFiles.remove(site.attachmentOf(record));
  record.former = record.failedAt === undefined ? (record.link ?? record.former) : record.former;
  record.link = undefined;
  record.failedAt = undefined;
}
