// Records for attachments that were made before Patchbay knew their sandbox.
import type { AttachmentSpec } from '../model/attachment.ts';
import { messageOf } from '../model/fault.ts';
import type { DefaultRoute } from '../model/pod-netns.ts';
import { familyOf } from '../model/ip.ts';
import { ipamOf } from '../model/network.ts';
import type { AttachmentRecord, SandboxRecord } from '../model/record.ts';
import type { Result } from '../model/result.ts';
import { observedLink } from './executed-link.ts';
import type { Site } from './site.ts';
import { steer } from './steering.ts';

export interface Inherited {
  readonly spec: AttachmentSpec;
  readonly primary?: boolean;
  /** What its plugins answered to ADD, where that is known. */
  readonly result?: Result;
}

/** The address source that serves the block from now on, with the lease that it would have given. */
function addressesIn(site: Site, { spec, result }: Inherited): Pick<AttachmentRecord, 'source' | 'lease'> {
  const attachment = site.attachmentOf({ spec });
  for (const [member, plugin] of spec.network.config.plugins.entries()) {
    const ipam = ipamOf(plugin);
    const source = ipam && site.parts.sources.find((one) => one.accepts(ipam));
    const lease = ipam && result && source?.inherit?.({ attachment, ipam }, result);
    if (source && lease) return { source: { name: source.name, member }, lease };
  }
  return {};
}

/** Multus deletes the primary's default route for good. Its gateway is what brings it back. */
async function steeringOf(
  site: Site,
  netns: string,
  records: readonly AttachmentRecord[],
): Promise<SandboxRecord['steering']> {
  const steered = records.filter(({ spec }) => spec.selection.defaultRoute).map(({ link }) => link?.index);
  const added = (await site.parts.podNetns.defaultRoutes(netns)).filter(({ index }) =>
    steered.includes(index),
  );
  const { link, result } = records.find(({ primary }) => primary) ?? {};
  const displaced = added.flatMap(({ family, metric }): DefaultRoute[] => {
    const gateway = result?.ips.find((ip) => ip.gateway && familyOf(ip.gateway) === family)?.gateway;
    return gateway && link?.index !== undefined ? [{ family, metric, gateway, index: link.index }] : [];
  });
  return added.length > 0 ? { added, displaced, active: added } : undefined;
}

/** Each is journaled as an executed plugin's, so the plugin that made it takes it down. `own` are Patchbay's already. */
export async function recordInherited(
  site: Site,
  attachments: readonly Inherited[],
  own: readonly AttachmentRecord[],
): Promise<void> {
  const { podNetns, deviceFiles } = site.parts;
  const netns = site.netns();
  const links = netns === undefined ? [] : await podNetns.links(netns);
  const records: AttachmentRecord[] = [];
  for (const inherited of attachments) {
    const { spec, primary, result } = inherited;
    const made = own.find((one) => one.spec.interface === spec.interface);
    if (made) {
      records.push({ ...made, spec: { ...spec, device: made.spec.device } });
      continue;
    }
    // A link that the Pod has renamed still has its MAC, and another may have its name.
    const mac = result?.interfaces.find(({ name, sandbox }) => sandbox && name === spec.interface)?.mac;
    const candidates = [...links.filter(({ name }) => name === spec.interface), ...links];
    const seen =
      candidates.find((link) => mac && link.mac === mac) ?? links.find(({ name }) => name === spec.interface);
    const deviceInfo = await deviceFiles.read(site.attachmentOf(inherited));
    records.push({
      phase: 'attached',
      spec,
      primary,
      result,
      link: { ...observedLink(podNetns, seen, primary ? undefined : result), deviceInfo },
      devices: spec.device && [`${spec.network.resourceName}/${spec.device.id}`],
      ...(!primary && addressesIn(site, inherited)),
    });
  }
  site.record.steering = netns === undefined ? undefined : await steeringOf(site, netns, records);
  site.record.attachments.push(...records);
  site.reindex();
  site.doubts.add('addresses');
  // Some releases of Multus leave a `default-route` unheeded, and the status must not claim one that is not there.
  await steer(site, records).catch((error: unknown) =>
    site.notify({ type: 'Warning', reason: 'NetworkWarning', message: messageOf(error) }),
  );
  await site.trySave();
}
