import type { Host } from '../../../linux/host.ts';
import { watchNetlink } from '../../../linux/netlink-events.ts';
import { NETLINK_ROUTE } from '../../../linux/netlink-socket.ts';

/** RTMGRP_LINK, RTMGRP_IPV4_IFADDR and RTMGRP_IPV6_IFADDR. */
const LINKS_AND_ADDRESSES = 0x1 | 0x10 | 0x100;

/** Reports the index of each host link that changes or whose addresses change, or undefined if events were lost. */
export function watchLinksAndAddresses(
  host: Host,
  signal: AbortSignal,
  listener: (index: number | undefined) => void,
): void {
  const subscription = {
    subject: 'link and address events',
    protocol: NETLINK_ROUTE,
    groups: LINKS_AND_ADDRESSES,
    signal,
  };
  // An ifinfomsg and an ifaddrmsg have the link's index in the same place.
  watchNetlink(host, subscription, (message) => listener(message?.payload.readInt32LE(4)));
}
