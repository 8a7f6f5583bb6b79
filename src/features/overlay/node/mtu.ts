import { Fault } from '../../../model/fault.ts';
import type { Family } from '../../../model/ip.ts';

/** The link that WireGuard's packets leave the node by. */
export interface Underlay {
  readonly link: string;
  readonly mtu: number;
  readonly family: Family;
}

/** The IP header, UDP's 8 bytes and WireGuard's 32. */
const WIREGUARD_OVERHEAD = { 4: 60, 6: 80 } as const;
/** IPv6, UDP, VXLAN and the inner Ethernet header. */
export const VXLAN_OVERHEAD = 70;
export const IPV6_MINIMUM_MTU = 1280;

/** Below its minimum the kernel takes IPv6 off a link, and the tunnel's address with it. */
export function tunnelMtu({ mtu, family }: Underlay): number {
  return Math.max(IPV6_MINIMUM_MTU, mtu - WIREGUARD_OVERHEAD[family]);
}

/** The largest packet that crosses the underlay in one piece. */
export function segmentMtu({ mtu, family }: Underlay): number {
  return mtu - WIREGUARD_OVERHEAD[family] - VXLAN_OVERHEAD;
}

/** Throws a Fault where more is asked for than the underlay carries. */
export function portMtu(underlay: Underlay, asked: number | undefined): number {
  const largest = segmentMtu(underlay);
  if (asked === undefined || asked <= largest) return asked ?? largest;
  throw new Fault(
    'InvalidNetwork',
    `mtu ${asked} does not fit the underlay: ${underlay.link} has MTU ${underlay.mtu} and the overlay takes ` +
      `${underlay.mtu - largest} bytes of it; set mtu to ${largest} or less, or leave it out`,
  );
}
