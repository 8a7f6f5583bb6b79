// Makes one attachment's link by its chain of plugins, of which one may be a native driver.
import { Dns, EMPTY_LEASE, type Lease } from '../model/address-source.ts';
import type { Attachment, PluginConfig } from '../model/attachment.ts';
import type { Link } from '../model/driver.ts';
import { Fault, messageOf } from '../model/fault.ts';

import { withoutPrefix } from '../model/ip.ts';
import { ipamOf, membersOf } from '../model/network.ts';
import type { PluginCall } from '../model/plugins.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { linkResult, type Result } from '../model/result.ts';
import { isObject } from '../model/schema.ts';
import { addressesOf } from '../model/status.ts';
import { executesIpam, type Native, nativeOf } from './assignment.ts';
import { observedLink } from './executed-link.ts';
import type { Site } from './site.ts';

/** How a link is made: on a running Pod or a starting one. */
export interface Moment {
  readonly live: boolean;
  /** Resolves once the intent is synced, where that is still under way. */
  readonly cleared?: Promise<void>;
}

export function addressingOf({ driver, job }: Native): Lease {
  return driver.addressing?.(job) ?? job.lease;
}

export function callOf(
  site: Site,
  record: AttachmentRecord,
  plugin: PluginConfig,
  member: number,
): PluginCall {
  const ipam =
    record.driver?.member === member ? 'only' : record.source?.member === member ? 'served' : undefined;
  return {
    attachment: site.attachmentOf(record),
    plugin,
    netns: site.netns(),
    prevResult: record.result,
    ipam,
  };
}

/** Tells the neighbours, after the caller has gone on. */
export function announce(site: Site, { link, lease }: AttachmentRecord): void {
  if (link?.index === undefined || !lease || lease.quiet || lease.ips.length === 0) return;
  const addresses = lease.ips.map(({ address }) => address);
  site.parts.podNetns.announce(site.record.sandbox.netns, link.index, addresses).catch((error: unknown) => {
    site.parts.log.debug({ ...site.logFields(), cause: messageOf(error) }, 'could not announce an address');
  });
}

/** The result of the native member. It keeps the `dns` of the config, as the real plugins do. */
export function nativeResult(native: Native, link: Link): Result {
  const { attachment, plugin } = native.job;
  const result = linkResult(attachment, link, addressingOf(native));
  const dns = Dns.safeParse(plugin['dns']).data;
  return dns && Object.keys(dns).length > 0 ? { ...result, dns } : result;
}

/** On repair, asks executed plugins for the MAC and the host-local addresses that the link had. */
function asBefore(call: PluginCall, record: AttachmentRecord, addresses: readonly string[]): PluginCall {
  if (!record.former) return call;
  const { selection } = call.attachment;
  const attachment: Attachment = {
    ...call.attachment,
    selection: { ...selection, mac: selection.mac ?? record.former.mac },
  };
  if (ipamOf(call.plugin)?.type !== 'host-local' || selection.ips || addresses.length === 0)
    return { ...call, attachment };
  const args = isObject(call.plugin['args']) ? call.plugin['args'] : {};
  const cni = { ...(isObject(args['cni']) ? args['cni'] : {}), ips: addresses };
  return { ...call, attachment, plugin: { ...call.plugin, args: { ...args, cni } } };
}

async function execute(
  site: Site,
  record: AttachmentRecord,
  call: PluginCall,
  had: readonly string[],
): Promise<Result> {
  const { plugins } = site.parts;
  return site.step(`${call.plugin.type} ADD`, record, () =>
    plugins.add(asBefore(call, record, had)).catch((error: unknown) => {
      const taken = had.some((address) =>
        messageOf(error).includes(`${withoutPrefix(address)} is not available`),
      );
      if (taken) return plugins.add(asBefore(call, record, []));
      throw error;
    }),
  );
}

async function prepare(site: Site, record: AttachmentRecord): Promise<void> {
  const native = nativeOf(site, record);
  const { device, network } = record.spec;
  const reserve = (name: string): string | undefined => site.reserve(record, name);
  if (!device && !native?.driver.prepare) return;
  const previous = record.formerState;
  await site.step('prepare', record, async () => {
    const holder = device && reserve(`${network.resourceName}/${device.id}`);
    if (holder)
      throw new Fault('DeviceUnavailable', `device ${device.id} is still being taken back from ${holder}`);
    record.state = await native?.driver.prepare?.(native.job, { reserve, previous });
    if (device?.info) await site.parts.deviceFiles.write(site.attachmentOf(record), device.info);
  });
  await site.save('intent');
}

async function create(site: Site, record: AttachmentRecord, made: Native): Promise<Link> {
  const { driver, job } = made;
  const link = await site.step('create', record, () =>
    driver.create({ ...job, mac: job.mac ?? record.former?.mac }, record.former),
  );
  site.update(record, { link });
  return link;
}

async function configure(
  site: Site,
  record: AttachmentRecord,
  link: Link,
  { live }: Moment,
): Promise<Result | undefined> {
  const native = nativeOf(site, record);
  if (!native) return undefined;
  const { index } = link;
  const change = { before: EMPTY_LEASE, after: addressingOf(native), live };
  if (index !== undefined) {
    await site.step('configure', record, () =>
      site.parts.podNetns.configure(site.record.sandbox.netns, index, change),
    );
  }
  return nativeResult(native, link);
}

async function observe(site: Site, record: AttachmentRecord): Promise<void> {
  const { spec, link: made } = record;
  const attachment = site.attachmentOf(record);
  const { deviceFiles, podNetns } = site.parts;
  const executed = !made || spec.network.config.plugins.length > 1;
  let link = made;
  if (executed || !link) {
    const links = await podNetns.links(site.record.sandbox.netns);
    const seen = links.find(({ index, name }) => (made ? index === made.index : name === spec.interface));
    link = made
      ? { ...made, mac: seen?.mac ?? made.mac, mtu: seen?.mtu ?? made.mtu }
      : observedLink(podNetns, seen, record.primary ? undefined : record.result);
  }
  const written = executed && !record.primary ? await deviceFiles.read(attachment) : undefined;
  const deviceInfo = mergeDeviceInfo(written ?? spec.device?.info, made?.deviceInfo);
  site.update(record, { link: { ...link, deviceInfo } });
  if (deviceInfo && made) await deviceFiles.write(attachment, deviceInfo);
}

/** A device plugin's description, completed by the driver's. */
export function mergeDeviceInfo(given: Link['deviceInfo'], found: Link['deviceInfo']): Link['deviceInfo'] {
  if (!given || !found || !isObject(given['pci']) || !isObject(found['pci'])) return given ?? found;
  return { ...given, pci: { ...given['pci'], ...found['pci'] } };
}

/** Runs the chain's ADD. After a failure, `unplug` takes down what it made. */
export async function plug(site: Site, record: AttachmentRecord, moment: Moment): Promise<void> {
  const had = record.former ? addressesOf(record) : [];
  const lastResult = record.result;
  record.result = undefined;
  let running = -1;
  try {
    await prepare(site, record);
    for (const [member, plugin] of membersOf(record.spec).entries()) {
      running = member;
      const call = callOf(site, record, plugin, member);
      const native = call.ipam === 'only' ? nativeOf(site, record) : undefined;
      if (!native) {
        record.result = await execute(site, record, { ...call, cleared: moment.cleared }, had);
        continue;
      }
      const link = await create(site, record, native);
      if (executesIpam(record)) {
        const { ips, routes, dns } = await execute(site, record, { ...call, prevResult: undefined }, had);
        const lease = { ips: ips.map(({ address, gateway }) => ({ address, gateway })), routes, dns };
        site.update(record, { lease });
      }
      record.result = await configure(site, record, link, moment);
      announce(site, record);
    }
    running++;
    await site.step('observe', record, () => observe(site, record));
  } catch (error) {
    record.failedAt = running;
    if (record.former) record.result = lastResult;
    throw error;
  }
}
