import { messageOf } from '../model/fault.ts';
import { membersOf } from '../model/network.ts';
import { type PluginCall, PluginFault } from '../model/plugins.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { executesIpam, nativeOf } from './assignment.ts';
import { callOf } from './plug.ts';
import type { Site } from './site.ts';

/** The link, if it is still in the sandbox. Only a link with no known index is looked for by name. */
async function leftover(site: Site, { link, spec }: AttachmentRecord): Promise<number | undefined> {
  const netns = site.netns();
  if (netns === undefined || (link && link.index === undefined)) return undefined;
  const links = await site.parts.podNetns.links(netns);
  return links.find(({ index, name }) => (link ? index === link.index : name === spec.interface))?.index;
}

/** About a minute of retries. */
export const MAX_UNDO_FAILURES = 12;

/**
 * A member whose ADD succeeded is owed its DEL for as long as that takes. Any other may hold something too,
 * but may also fail DEL for ever, for the cause that failed its ADD.
 */
function forgives(site: Site, record: AttachmentRecord, member: number, error: unknown): boolean {
  const unproven = record.failedAt === undefined ? !record.link : member === record.failedAt;
  if (!unproven) return false;
  if (error instanceof PluginFault && error.refusesConfig) return true;
  record.undoFailures = (record.undoFailures ?? 0) + 1;
  if (record.undoFailures === MAX_UNDO_FAILURES) {
    const message = `${record.spec.interface}: gave up undoing a failed ADD, so the plugin may keep something: ${messageOf(error)}`;
    site.notify({ type: 'Warning', reason: 'TeardownAbandoned', message }, record);
  }
  return record.undoFailures >= MAX_UNDO_FAILURES;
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
  await site.step(`${call.plugin.type} DEL`, record, () =>
    site.parts.plugins.del(call).catch((error: unknown) => {
      if (!forgives(site, record, member, error)) throw error;
    }),
  );
}

/** Plugins look for their link by name, so one that the Pod renamed gets its name back where that is free. */
async function restoreName(site: Site, { link, spec }: AttachmentRecord): Promise<void> {
  const netns = site.netns();
  if (netns === undefined || link?.index === undefined) return;
  const links = await site.parts.podNetns.links(netns);
  const renamed =
    links.some(({ index }) => index === link.index) && !links.some(({ name }) => name === spec.interface);
  if (renamed) await site.parts.podNetns.renameLink(netns, link.index, spec.interface);
}

/** Runs the chain's DEL, in reverse and past failures. It succeeds only once the link is gone. */
export async function unplug(site: Site, record: AttachmentRecord): Promise<void> {
  const members = [...membersOf(record.spec).entries()].slice(0, (record.failedAt ?? Infinity) + 1);
  const failures: unknown[] = [];
  const executed = !record.driver && !record.primary && members.length > 0;
  if (executed) await restoreName(site, record);
  for (const [member, plugin] of members.toReversed()) {
    await removeMember(site, record, callOf(site, record, plugin, member), member).catch((error: unknown) => {
      failures.push(error);
    });
  }
  if (failures.length > 0) throw failures[0];
  if (executed) {
    // The Pod may have given the link's name to another, as KubeVirt does.
    await site.step('remove leftover', record, async () => {
      const index = await leftover(site, record);
      if (index !== undefined) await site.parts.podNetns.removeLink(site.record.sandbox.netns, index);
    });
  }
  if (!record.primary) await site.parts.deviceFiles.remove(site.attachmentOf(record));
  record.former = record.failedAt === undefined ? (record.link ?? record.former) : record.former;
  record.formerState = record.state ?? record.formerState;
  site.update(record, { link: undefined });
  record.state = undefined;
  record.failedAt = undefined;
  record.undoFailures = undefined;
}
