// Decides who does an attachment's work: a native driver and address source, or executed plugins.
import { type AddressJob, type AddressSource, EMPTY_LEASE } from '../model/address-source.ts';
import type { AttachmentSpec, PluginConfig } from '../model/attachment.ts';
import type { Driver, LinkJob } from '../model/driver.ts';
import { Fault } from '../model/fault.ts';
import { PLUGIN_TYPE } from '../model/names.ts';
import { sameRequest } from '../model/interface-names.ts';
import { declares, ipamOf, membersOf } from '../model/network.ts';
import { isOutdated } from '../model/plan.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { same } from '../model/equality.ts';
import { quote } from '../model/text.ts';
import type { Parts } from './parts.ts';
import type { Site } from './site.ts';

export interface Native {
  readonly driver: Driver;
  readonly job: LinkJob;
}

function find<T extends { name: string }>(all: readonly T[], name: string): T {
  const found = all.find((one) => one.name === name);
  if (found) return found;
  throw new Fault('InternalError', `the journal names ${quote(name)}, which this release of Patchbay lacks`);
}

export function nativeOf(site: Site, record: AttachmentRecord): Native | undefined {
  const plugin = record.driver && membersOf(record.spec)[record.driver.member];
  if (!record.driver || !plugin) return undefined;
  const { lease = EMPTY_LEASE, state, spec } = record;
  const job = {
    attachment: site.attachmentOf(record),
    plugin,
    lease,
    state,
    mac: lease.mac ?? spec.selection.mac,
  };
  return { driver: find(site.parts.drivers, record.driver.name), job };
}

export function sourceOf(
  site: Site,
  record: AttachmentRecord,
): { source: AddressSource; job: AddressJob } | undefined {
  const plugin = record.source && record.spec.network.config.plugins[record.source.member];
  const ipam = plugin && ipamOf(plugin);
  if (!record.source || !ipam) return undefined;
  return {
    source: find(site.parts.sources, record.source.name),
    job: { attachment: site.attachmentOf(record), ipam },
  };
}

function choose(
  parts: Parts,
  members: readonly PluginConfig[],
  primary: boolean,
): Pick<AttachmentRecord, 'driver' | 'source'> {
  const sources = members.map((plugin) => {
    const ipam = ipamOf(plugin);
    return ipam && parts.sources.find((source) => source.accepts(ipam));
  });
  const drivers = members.map((plugin, at) => {
    const served = !ipamOf(plugin) || sources[at] !== undefined;
    const driver = parts.drivers.find((one) => one.accepts(plugin));
    const hasNoBinary = plugin.type === PLUGIN_TYPE || driver?.standalone === true;
    return hasNoBinary || (served && !primary) ? driver : undefined;
  });
  const member = drivers.findIndex(Boolean);
  const [driver, own] = [drivers[member], sources[member]];
  const served = own ? member : sources.findIndex((source) => source?.servesPlugins);
  const source = sources[served];
  return {
    driver: driver && { name: driver.name, member },
    source: source && { name: source.name, member: served },
  };
}

function refuseLoops(parts: Parts, record: AttachmentRecord): void {
  record.spec.network.config.plugins.forEach((plugin, at) => {
    if (plugin.type === PLUGIN_TYPE && record.driver?.member !== at) {
      const known = parts.drivers.map(({ name }) => name).join(', ');
      throw new Fault('InvalidNetwork', `a config of type "patchbay" needs one "driver" out of ${known}`);
    }
    if (ipamOf(plugin)?.type === PLUGIN_TYPE && record.source?.member !== at) {
      throw new Fault('InvalidNetwork', 'only one ipam block of a list can have the type "patchbay"');
    }
    if (/^multus(-shim)?$/.test(plugin.type)) {
      throw new Fault(
        'InvalidNetwork',
        "Multus cannot be a network under Patchbay; name its delegate's config instead",
      );
    }
  });
}

function unheededRequests({ spec, driver }: AttachmentRecord): string[] {
  const { selection, network } = spec;
  const { plugins } = network.config;
  const asked = {
    portMappings: selection.portMappings,
    bandwidth: selection.bandwidth,
    infinibandGUID: selection.infinibandGuid,
  };
  const warnings = Object.entries(asked)
    .filter(([name, value]) => value && !plugins.some((plugin) => declares(plugin, name)))
    .map(([name]) => `${name} has no effect, since no plugin of the network declares that capability`);
  if (selection.ips && driver && plugins.length === 1 && !plugins.some(ipamOf)) {
    warnings.push('ips has no effect, since the network has no ipam block; add {"ipam": {"type": "static"}}');
  }
  return warnings;
}

/** A record for the spec, checked as far as that can be done with no effect. */
export function assign(
  site: Site,
  spec: AttachmentSpec,
  primary: boolean,
): { record: AttachmentRecord; warnings: string[] } {
  // A primary network from a file is its own CNI's business, addresses included.
  const chosen = primary && !spec.network.namespace ? {} : choose(site.parts, membersOf(spec), primary);
  const record: AttachmentRecord = { phase: 'claiming', spec, primary: primary || undefined, ...chosen };
  refuseLoops(site.parts, record);
  const [native, addresses] = [nativeOf(site, record), sourceOf(site, record)];
  const warnings = [
    ...(native?.driver.validate(native.job) ?? []),
    ...(addresses?.source.validate(addresses.job) ?? []),
    ...unheededRequests(record),
  ];
  return { record, warnings };
}

/** The IPAM plugin that a native driver's member executes, if it has one. */
export function executesIpam({ driver, source, spec }: AttachmentRecord): boolean {
  const plugin = driver && spec.network.config.plugins[driver.member];
  return plugin !== undefined && ipamOf(plugin) !== undefined && source?.member !== driver?.member;
}

/** Whether only the default route differs, which needs neither driver nor plugin. */
export function onlyRouteDiffers(before: AttachmentRecord, after: AttachmentRecord): boolean {
  const [was, is] = [before.spec, after.spec];
  const rest = { ...is.selection, defaultRoute: was.selection.defaultRoute };
  const sameWorkers = same(
    [before.driver, before.source, was.device],
    [after.driver, after.source, is.device],
  );
  return (
    sameWorkers &&
    !before.shortOfAddresses &&
    !isOutdated(was.network, is.network) &&
    sameRequest(was.selection, rest)
  );
}

/** Why `after` cannot be had on the link of `before`, or undefined if it can. */
export function replugCause(
  site: Site,
  before: AttachmentRecord,
  after: AttachmentRecord,
): string | undefined {
  if (before.phase !== 'attached') return 'its link was missing';
  if (onlyRouteDiffers(before, after)) return undefined;
  const [old, next] = [nativeOf(site, before), nativeOf(site, after)];
  const chained = [before, after].some(({ spec }) => spec.network.config.plugins.length > 1);
  if (!old || !next || chained) return 'an executed plugin cannot change a link';
  if (old.driver !== next.driver) return `the driver changes from ${old.driver.name} to ${next.driver.name}`;
  if (!same(before.spec.device, after.spec.device)) return 'the device changes';
  const addressing = ({ job: { plugin, attachment } }: Native): unknown => [
    plugin['ipam'],
    plugin['args'],
    attachment.network.config.name,
    attachment.selection.ips,
  ];
  const executed = executesIpam(before) || executesIpam(after);
  if (executed && !same([before.source, addressing(old)], [after.source, addressing(next)])) {
    return 'an executed IPAM plugin cannot change an address';
  }
  return old.driver.canUpdate(old.job, next.job)
    ? undefined
    : `the ${old.driver.name} driver cannot make this change in place`;
}
