import { cidrOf } from './addresses.ts';
import { announcementOf, type Frame } from './announcements.ts';
import { closeOffLoop } from './blocking.ts';
import { macToBytes } from './codec.ts';
import { checked, libc, SOCK_CLOEXEC, SOCK_NONBLOCK, SOCK_DGRAM } from './libc.ts';
import { findLink } from './links.ts';
import type { Namespace } from './namespace.ts';

const AF_PACKET = 17;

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
