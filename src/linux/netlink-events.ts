import koffi from 'koffi';
import { decodeMessages, type Message } from './codec.ts';
import { checked, libc } from './libc.ts';
import type { Namespace } from './namespace.ts';
import { AF_NETLINK, netlinkDescriptor } from './netlink-socket.ts';

const DATAGRAMS_PER_TURN = 256;

export interface Subscription {
  /** Completes "cannot subscribe to ...". */
  readonly subject: string;
  readonly protocol: number;
  /** A mask, in which the multicast group N is bit N - 1. */
  readonly groups: number;
  readonly signal: AbortSignal;
}

/** Reports each of the kernel's notifications, or undefined if some were lost. A payload is valid only during the call. */
export function watchNetlink(
  namespace: Namespace,
  { subject, protocol, groups, signal }: Subscription,
  listener: (message: Message | undefined) => void,
): void {
  if (signal.aborted) return;
  const fd = namespace.enter(() => netlinkDescriptor(protocol));
  const address = Buffer.from(Uint32Array.of(AF_NETLINK, 0, groups).buffer);
  try {
    checked(`subscribe to ${subject}`, libc.bind(fd, address, address.length));
  } catch (error) {
    libc.close(fd);
    throw error;
  }
  const inbox = Buffer.allocUnsafeSlow(64 * 1024);
  const read = (): void => {
    for (let turn = 0; turn < DATAGRAMS_PER_TURN; turn++) {
      const length = libc.recv(fd, inbox, inbox.length, 0);
      if (length < 0) {
        if (koffi.errno() === koffi.os.errno.EAGAIN) return;
        // An overflow is an error on the socket, at which libuv stops polling.
        poll.start({ readable: true }, read);
        return listener(undefined);
      }
      for (const message of decodeMessages(inbox.subarray(0, length))) listener(message);
    }
  };
  const poll = koffi.node.poll(fd, { readable: true }, read);
  poll.unref();
  signal.addEventListener('abort', () => {
    poll.close();
    libc.close(fd);
  });
}
