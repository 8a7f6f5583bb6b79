import { hash } from 'node:crypto';
import * as z from 'zod';
import type { AddressJob } from '../../model/address-source.ts';
import type { Attachment, PluginConfig } from '../../model/attachment.ts';
import { Fault, fieldFault } from '../../model/fault.ts';
import type { Guard } from '../../model/guard.ts';
import { withoutPrefix } from '../../model/ip.ts';
import { needsNative, wantsPlugins } from '../../model/native.ts';
import { ipamOf, typeOf } from '../../model/network.ts';
import { isObject, parseOrFault } from '../../model/schema.ts';
import { parseConfig, type SriovConfig } from '../sriov/config.ts';
import { PortRequest } from './neutron-port.ts';

/** Strict, because a misspelt `securityGroups` would leave the port in the default group. */
const Ipam = z.strictObject({
  type: z.literal('neutron'),
  ...PortRequest.pick({ network: true, subnet: true, project: true, securityGroups: true }).shape,
});

export function isNeutron(ipam: unknown): boolean {
  return isObject(ipam) && ipam['type'] === 'neutron';
}

/** The chain member that asks Neutron for its addresses. */
export function memberOf({ network }: Pick<Attachment, 'network'>): PluginConfig | undefined {
  return network.config.plugins.find((plugin) => isNeutron(ipamOf(plugin)));
}

const isVfDriver = (driver: unknown): boolean => driver === 'sriov' || driver === 'ovs';

function vfConfigOf(attachment: Attachment): SriovConfig {
  const plugin = memberOf(attachment);
  return plugin && typeOf(plugin) === 'sriov' ? parseConfig(plugin) : {};
}

/** A trusted VF can change its MAC and go promiscuous, whatever the port's security says. */
export function asksForTrust(attachment: Attachment): boolean {
  return vfConfigOf(attachment).trust === true;
}

export function requestOf({ attachment, ipam }: AddressJob): PortRequest {
  const { type: _, ...asked } = parseOrFault(Ipam, ipam, 'InvalidNetwork', 'ipam');
  const plugin = memberOf(attachment);
  const driver = plugin && typeOf(plugin);
  if (!isVfDriver(driver))
    throw new Fault(
      'InvalidNetwork',
      'ipam type "neutron" makes a direct port, so it needs an sriov or ovs network',
    );
  if (driver === 'ovs' && !attachment.device) {
    const remedy = 'name a resource of switchdev VFs in the annotation k8s.v1.cni.cncf.io/resourceName';
    throw new Fault('InvalidNetwork', `a direct port needs a VF; ${remedy}`);
  }
  const { ips, mac } = attachment.selection;
  const request = { ...asked, ips: ips?.map(withoutPrefix), mac, switchdev: driver === 'ovs' || undefined };
  return parseOrFault(PortRequest, request, 'InvalidAnnotation');
}

/** The real `sriov` and `ovs` plugins would set their own config on the VF, and nothing of the port. */
function refuseRealPlugins(attachment: Attachment): void {
  const { network } = attachment;
  const members = network.config.plugins.filter((plugin) => isVfDriver(typeOf(plugin)));
  if (!members.some((plugin) => isNeutron(ipamOf(plugin)))) return;
  if (wantsPlugins(network)) throw needsNative("applies a Neutron port's MAC, VLAN and security");
  if (members.length > 1)
    throw new Fault(
      'InvalidNetwork',
      'a second sriov or ovs member would override the Neutron port; remove it',
    );
}

/** The address source is not asked about a network that is left to its plugins. */
export const realPluginGuard: Guard = { admit: refuseRealPlugins };

/** For a new attachment. One that is there already keeps its port, so `requestOf` must still read it. */
export function validateRequest(job: AddressJob): void {
  const { securityGroups, switchdev } = requestOf(job);
  refuseRealPlugins(job.attachment);
  const { spoofchk, link_state } = vfConfigOf(job.attachment);
  if (spoofchk === false) {
    const remedy = "remove it, or turn port security off on Neutron's network";
    throw fieldFault('InvalidNetwork', ['spoofchk'], `it would override the port's security; ${remedy}`);
  }
  if (link_state !== undefined)
    throw fieldFault('InvalidNetwork', ['link_state'], "it would override the port's admin state; remove it");
  if (switchdev || !securityGroups?.length) return;
  const why = 'Neutron filters nothing on an sriov port; remove it, or use switchdev VFs on an ovs network';
  throw fieldFault('InvalidNetwork', ['ipam', 'securityGroups'], why);
}

/**
 * Stable across the kubelet's retries of a Pod, so that they all wait for one port. A changed request gets a new name,
 * so that an edit has its new port before it releases the old one.
 */
export function objectName(job: AddressJob): string {
  const { sandbox, interface: name } = job.attachment;
  const identity = JSON.stringify([sandbox.pod.uid, name, requestOf(job)]);
  const stem = `${sandbox.pod.name.slice(0, 200)}-${name}`.toLowerCase().replace(/[^a-z0-9]+/g, '-');
  return `${stem.replace(/-$/, '')}-${hash('sha256', identity).slice(0, 10)}`;
}
