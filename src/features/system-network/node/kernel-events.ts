import koffi from 'koffi';
import { decodeMessages } from '../../../linux/codec.ts';
import type { Host } from '../../../linux/host.ts';
import { checked, libc } from '../../../linux/libc.ts';
import { AF_NETLINK, NETLINK_ROUTE, netlinkDescriptor } from '../../../linux/netlink-socket.ts';

/** RTMGRP_LINK, RTMGRP_IPV4_IFADDR and RTMGRP_IPV6_IFADDR. */
const LINKS_AND_ADDRESSES = 0x1 | 0x10 | 0x100;

/** Reports the index of each host link that changes or whose addresses change, or undefined if events were lost. */
export function watchLinksAndAddresses(
  host: Host,
  signal: AbortSignal,
  listener: (index: number | undefined) => void,
): void {
  if (signal.aborted) return;
  const fd = host.enter(() => netlinkDescriptor(NETLINK_ROUTE));
  const groups = Buffer.from(Uint32Array.of(AF_NETLINK, 0, LINKS_AND_ADDRESSES).buffer);
  checked('subscribe to link and address events', libc.bind(fd, groups, groups.length));
  const inbox = Buffer.allocUnsafeSlow(64 * 1024);
  const read = (): void => {
    let length;
    while ((length = libc.recv(fd, inbox, inbox.length, 0)) > 0) {
      // An ifinfomsg and an ifaddrmsg have the link's index in the same place.
      for (const { payload } of decodeMessages(inbox.subarray(0, length))) listener(payload.readInt32LE(4));
    }
    if (koffi.errno() === koffi.os.errno.EAGAIN) return;
    // An overflow is an error on the socket, at which libuv stops polling.
    poll.start({ readable: true }, read);
    listener(undefined);
  };
  const poll = koffi.node.poll(fd, { readable: true }, read);
  poll.unref();
  signal.addEventListener('abort', () => {
    poll.close();
    libc.close(fd);
  });
}
