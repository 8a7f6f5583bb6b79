import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { ADDRESS_FAMILY } from '../../../linux/addresses.ts';
import type { Host } from '../../../linux/host.ts';
import {
  checked,
  libc,
  setSocketOption,
  SOCK_CLOEXEC,
  SOCK_NONBLOCK,
  SOCK_RAW,
  SOL_SOCKET,
} from '../../../linux/libc.ts';
import { type Ip, ipToBytes } from '../../../model/ip.ts';

const SO_BINDTOIFINDEX = 62;
/** Never fragments, and disregards the path MTU that the kernel remembers. */
const PMTUDISC_PROBE = 3;
const ICMP = {
  4: { protocol: 1, level: 0, mtuDiscover: 10, request: 8, reply: 0, ipHeader: 20 },
  6: { protocol: 58, level: 41, mtuDiscover: 23, request: 128, reply: 129, ipHeader: 40 },
} as const;
const TIMEOUT_MS = 2500;
const RESEND_MS = 250;

/** A sockaddr_in or a sockaddr_in6. */
function socketAddress(ip: Ip): Buffer {
  const address = Buffer.alloc(28);
  address.writeUInt16LE(ADDRESS_FAMILY[ip.family]);
  address.set(ipToBytes(ip), ip.family === 4 ? 4 : 8);
  return address;
}

/** Whether an echo request that is one IP packet of `bytes` is answered. `index` is the link that it must leave by. */
export async function ping(host: Host, to: Ip, bytes: number, index?: number): Promise<boolean> {
  const icmp = ICMP[to.family];
  const id = randomInt(0x7000);
  const request = Buffer.alloc(bytes - icmp.ipHeader);
  request.writeUInt8(icmp.request);
  // The checksum covers only the type and the ID, since the rest is zero. For IPv6 the kernel computes it.
  request.writeUInt16BE(0xffff - (icmp.request << 8) - id, 2);
  request.writeUInt16BE(id, 4);
  const target = socketAddress(to);
  const inbox = Buffer.alloc(65_535);
  const type = SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK;
  const fd = host.enter(() =>
    checked('open an ICMP socket', libc.socket(ADDRESS_FAMILY[to.family], type, icmp.protocol)),
  );
  using _socket = { [Symbol.dispose]: () => libc.close(fd) };
  setSocketOption(fd, icmp.level, icmp.mtuDiscover, PMTUDISC_PROBE);
  if (index !== undefined) setSocketOption(fd, SOL_SOCKET, SO_BINDTOIFINDEX, index);
  for (let waited = 0; waited < TIMEOUT_MS; waited += RESEND_MS) {
    libc.sendto(fd, request, request.length, 0, target, target.length);
    await sleep(RESEND_MS);
    for (let length; (length = libc.recv(fd, inbox, inbox.length, 0)) > 0;) {
      // A raw IPv4 socket delivers the IP header too; an IPv6 one does not.
      const reply = inbox.subarray(to.family === 4 ? 4 * (inbox.readUInt8(0) & 0xf) : 0, length);
      if (reply.length === request.length && reply[0] === icmp.reply && reply.readUInt16BE(4) === id)
        return true;
    }
  }
  return false;
}
