// Whether an attachment that was just made has what its selection asked for. A plugin may ignore a key and succeed.
import { fieldFault } from './fault.ts';
import { formatIp, parseIp, withoutPrefix } from './ip.ts';
import type { AttachmentFields } from './record.ts';
import { addressesOf } from './status.ts';

type Made = Pick<AttachmentFields, 'spec' | 'link' | 'lease' | 'result' | 'conflicts'>;

function canonical(address: string): string | undefined {
  const ip = parseIp(withoutPrefix(address));
  return ip && formatIp(ip);
}

function refuse(path: readonly string[], problem: string): never {
  throw fieldFault('InvalidAnnotation', path, problem);
}

/** Throws a Fault that names the key. */
export function requireHonoured({ spec, link, lease, result, conflicts = [] }: Made): void {
  const { ips, mac, cniArgs, defaultRoute, portMappings } = spec.selection;
  const contested = conflicts.map(({ address }) => address);
  const given = [...addressesOf({ spec, link, result }), ...(link?.addresses ?? []), ...contested].map(
    canonical,
  );
  for (const [path, asked] of [[['ips'], ips] as const, [['cni-args', 'ips'], cniArgs?.['ips']] as const]) {
    const requests = [asked].flat().flatMap((ip) => (typeof ip === 'string' ? (canonical(ip) ?? []) : []));
    const missing = requests.find((ip) => !given.includes(ip));
    if (missing)
      refuse(path, `the network's plugins did not give ${missing}; remove it, or use an ipam that does`);
  }
  const actual = link?.mac ?? result?.interfaces.find(({ name }) => name === spec.interface)?.mac;
  // A source that dictates the MAC has itself granted or refused the one that was asked for.
  if (mac && actual && !lease?.mac && actual.toLowerCase() !== mac)
    refuse(['mac'], `the network's plugins did not set it; remove it, or chain {"type": "tuning"} to them`);
  if (defaultRoute && link?.index === undefined)
    refuse(['default-route'], 'the network puts no link in the Pod for a route to use; remove it');
  if (portMappings && given.length === 0 && !result?.ips.length)
    refuse(['portMappings'], 'the interface has no address to map a port to; remove it, or ask for "ips"');
}
