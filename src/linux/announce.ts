// Tells neighbours which MAC an address has now.
import { type Ip, ipToBytes } from '../model/ip.ts';
import { cidrOf } from './addresses.ts';
import { closeOffLoop } from './blocking.ts';
import { macToBytes } from './codec.ts';
import { checked, libc, SOCK_CLOEXEC, SOCK_NONBLOCK, SOCK_DGRAM } from './libc.ts';
import { findLink } from './links.ts';
import type { Namespace } from './namespace.ts';

const AF_PACKET = 17;
const ETH_P_ARP = 0x0806;
const ETH_P_IPV6 = 0x86dd;
const IPPROTO_ICMPV6 = 58;
const NEIGHBOUR_ADVERTISEMENT = 136;
const OVERRIDE = 0x20;
const TARGET_LINK_ADDRESS = 2;
const ALL_NODES = ipToBytes({ family: 6, value: (0xff02n << 112n) | 1n });

interface Frame {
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

function announcementOf(ip: Ip, mac: string): Frame {
  const build = ip.family === 4 ? gratuitousArp : neighbourAdvertisement;
  return build(ipToBytes(ip), macToBytes(mac));
}

/** A sockaddr_ll. */
function targetOf(index: number, { etherType, destination }: Frame): Buffer {
  const target = Buffer.alloc(20);
  target.writeUInt16LE(AF_PACKET, 0);
  target.writeUInt16BE(etherType, 2);
  target.writeInt32LE(index, 4);
  target.writeUInt8(6, 11);
  target.set(macToBytes(destination), 12);
  return target;
}

/** Sends gratuitous ARP and neighbour advertisements for addresses with prefix lengths. A lost packet is no error. */
export function announce(namespace: Namespace, index: number, addresses: readonly string[]): void {
  const link = addresses.length > 0 ? findLink(namespace, index) : undefined;
  if (!link?.up || !link.usesArp || link.mac === undefined) return;
  const { mac } = link;
  const frames = addresses.map((address) => announcementOf(cidrOf(address), mac));
  const type = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
  // Protocol zero receives nothing.
  const fd = namespace.enter(() => checked('open a packet socket', libc.socket(AF_PACKET, type, 0)));
  for (const frame of frames) {
    const target = targetOf(index, frame);
    libc.sendto(fd, frame.payload, frame.payload.length, 0, target, target.length);
  }
  // Closing a packet socket waits for an RCU grace period.
  void closeOffLoop(fd);
}
