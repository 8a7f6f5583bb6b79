// The addresses and routes that a link is to have, and what is left of them once an address goes. Pure.
import { contains, familyOf, parseCidr, parseIp } from '../model/ip.ts';
import type { Lease, LeasedAddress, Route } from '../model/lease.ts';
import type { AttachmentFields } from '../model/record.ts';
import type { Chain } from './providers.ts';

function isOnLink(gateway: string, { address }: LeasedAddress): boolean {
  const subnet = parseCidr(address);
  const ip = parseIp(gateway);
  return subnet !== undefined && ip !== undefined && contains(subnet, ip);
}

/** A route goes only where it needed one of the lost addresses. */
export function withoutAddresses<T extends Pick<Lease, 'ips' | 'routes'>>(
  from: T,
  lost: readonly string[],
): T {
  const kept = from.ips.filter(({ address }) => !lost.includes(address));
  const survives = ({ dst, gw }: Route): boolean => {
    const inFamily = ({ address }: LeasedAddress): boolean => familyOf(address) === familyOf(dst);
    const before = from.ips.filter(inFamily);
    const after = kept.filter(inFamily);
    if (after.length === before.length) return true;
    if (gw === undefined)
      return (
        after.some(({ gateway }) => gateway) || (after.length > 0 && !before.some(({ gateway }) => gateway))
      );
    return (
      after.some((ip) => isOnLink(gw, ip)) || (after.length > 0 && !before.some((ip) => isOnLink(gw, ip)))
    );
  };
  return { ...from, ips: kept, routes: from.routes.filter(survives) };
}

export function addressingOf({ driver, linkJob, withdrawn }: Chain): Lease {
  const whole = driver.addressing?.(linkJob) ?? linkJob.lease;
  return withdrawn.length > 0 ? withoutAddresses(whole, withdrawn) : whole;
}

/** What the record says is on its link, without these addresses. */
export function fieldsWithout(
  { result, link, former }: AttachmentFields,
  lost: readonly string[],
): Pick<AttachmentFields, 'result' | 'link' | 'former'> {
  const isKept = (address: string): boolean => !lost.includes(address);
  return {
    result: result && withoutAddresses(result, lost),
    link: link && { ...link, addresses: link.addresses?.filter(isKept) },
    former: former && { ...former, addresses: former.addresses.filter(isKept) },
  };
}
