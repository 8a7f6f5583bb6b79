// The packets that tell neighbours where an address is now. Pure.
import { type Ip, ipToBytes } from '../model/ip.ts';
import { macToBytes } from './codec.ts';

const ETH_P_ARP = 0x0806;
const ETH_P_IPV6 = 0x86dd;
const IPPROTO_ICMPV6 = 58;
const NEIGHBOUR_ADVERTISEMENT = 136;
const OVERRIDE = 0x20;
const TARGET_LINK_ADDRESS = 2;
const ALL_NODES = ipToBytes({ family: 6, value: (0xff02n << 112n) | 1n });

export interface Frame {
  readonly etherType: number;
  readonly destination: string;
  readonly payload: Buffer;
}

function checksum(bytes: Buffer): number {
  let sum = 0;
  for (let at = 0; at < bytes.length; at += 2) sum += bytes.readUInt16BE(at);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >>> 16);
  return ~sum & 0xffff;
}

/** An ARP request whose sender and target are both the address (RFC 5227, section 2.3). */
function gratuitousArp(address: Uint8Array, mac: Buffer): Frame {
  const ethernetIpv4Request = Buffer.of(0, 1, 8, 0, 6, 4, 0, 1);
  const payload = Buffer.concat([ethernetIpv4Request, mac, address, Buffer.alloc(6), address]);
  return { etherType: ETH_P_ARP, destination: 'ff:ff:ff:ff:ff:ff', payload };
}

/** RFC 4861, section 7.2.6. Receivers drop it unless its hop limit is 255. */
function neighbourAdvertisement(address: Uint8Array, mac: Buffer): Frame {
  const head = Buffer.of(NEIGHBOUR_ADVERTISEMENT, 0, 0, 0, OVERRIDE, 0, 0, 0);
  const message = Buffer.concat([head, address, Buffer.of(TARGET_LINK_ADDRESS, 1), mac]);
  const pseudoHeader = Buffer.concat([address, ALL_NODES, Buffer.of(0, message.length, 0, IPPROTO_ICMPV6)]);
  message.writeUInt16BE(checksum(Buffer.concat([pseudoHeader, message])), 2);
  const header = Buffer.of(0x60, 0, 0, 0, 0, message.length, IPPROTO_ICMPV6, 255);
  const payload = Buffer.concat([header, address, ALL_NODES, message]);
  return { etherType: ETH_P_IPV6, destination: '33:33:00:00:00:01', payload };
}

export function announcementOf(ip: Ip, mac: string): Frame {
  return (ip.family === 4 ? gratuitousArp : neighbourAdvertisement)(ipToBytes(ip), macToBytes(mac));
}
