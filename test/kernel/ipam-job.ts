import type { AddressJob } from '../../src/model/address-source.ts';

export const NOTHING = new Set<string>();

/** What the engine hands to an address source, for the Pod `pod` whose sandbox is `id`. */
export function addressJob(ipam, options = {}): AddressJob {
  const { pod = 'web', id = pod, uid = `uid-${id}`, namespace = 'default', network = 'blue' } = options;
  const { selection, plugin, annotations = {}, controller } = options;
  const config = { cniVersion: '1.0.0', name: network, plugins: [{ type: 'bridge', ...plugin, ipam }] };
  const attachment = {
    interface: options.interface ?? 'net1',
    selection: { namespace, name: network, ...selection },
    network: { namespace, name: network, config, annotations },
    sandbox: { id, netns: '/nonexistent', args: [], pod: { namespace, name: pod, uid, controller } },
  };
  return { attachment, ipam };
}

export const addressesIn = (lease) => lease.ips.map(({ address }) => address);
export const claimsIn = (...leases) =>
  new Set<string>(leases.flatMap(({ ips }) => ips.map(({ claim }) => claim)));
