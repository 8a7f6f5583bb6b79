import { sendOffLoop } from './blocking.ts';
import {
  type AttributeList,
  decodeMessages,
  decodeOutcome,
  encodeMessage,
  joined,
  NLM_F_ACK,
  NLM_F_REQUEST,
  NLMSG_DONE,
  NLMSG_ERROR,
} from './codec.ts';
import {
  checked,
  codeOf,
  KernelError,
  libc,
  setSocketOption,
  SOCK_CLOEXEC,
  SOCK_NONBLOCK,
  SOCK_RAW,
  SOL_SOCKET,
} from './libc.ts';

export const NETLINK_ROUTE = 0;
export const NETLINK_GENERIC = 16;
export const AF_NETLINK = 16;
export const SOL_NETLINK = 270;

const NETLINK_CAP_ACK = 10;
const NETLINK_EXT_ACK = 11;
const NLM_F_DUMP_INTR = 0x10;
const SO_NETNS_COOKIE = 71;
const MSG_TRUNC = 0x20;
const EMSGSIZE = 90;
const EINTR = 4;
const DUMP_ATTEMPTS = 10;

// Replies are read and copied out synchronously, so all sockets share it. A link with 256 VFs fits.
const inbox = Buffer.allocUnsafeSlow(256 * 1024);

export interface Request {
  /** Completes "cannot ...", as in `delete link "net1"`. */
  readonly operation: string;
  /** NETLINK_ROUTE unless given. */
  readonly protocol?: number;
  readonly type: number;
  /** NLM_F_REQUEST and NLM_F_ACK are added. */
  readonly flags?: number;
  /** The family's fixed header, then attributes. */
  readonly payload: AttributeList;
  /** Errors, such as `EEXIST`, that count as success with no reply. */
  readonly ignore?: readonly string[];
}

/** A non-blocking socket in the calling thread's namespace. */
export function netlinkDescriptor(protocol: number): number {
  const type = SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK;
  return checked('open a netlink socket', libc.socket(AF_NETLINK, type, protocol));
}

/**
 * One request at a time. The kernel does a request's work inside `send` and makes each part of a dump inside
 * `recv`, so reading never waits.
 */
export class NetlinkSocket {
  readonly #fd: number;
  #sequence = 0;

  /** Owns the descriptor. */
  constructor(fd: number) {
    this.#fd = fd;
    setSocketOption(fd, SOL_NETLINK, NETLINK_CAP_ACK, 1);
    setSocketOption(fd, SOL_NETLINK, NETLINK_EXT_ACK, 1);
  }

  /** The payloads of the replies. A dump that a concurrent change made inconsistent is taken again. */
  request(request: Request): Buffer[] {
    for (let attempt = 0; attempt < DUMP_ATTEMPTS; attempt++) {
      const bytes = this.#encode(request);
      checked(request.operation, libc.send(this.#fd, bytes, bytes.length, 0));
      const { replies, consistent } = this.#collect(request);
      if (consistent) return replies;
    }
    throw new KernelError(request.operation, EINTR, 'the list kept changing while it was read');
  }

  async requestOffLoop(request: Request): Promise<Buffer[]> {
    await sendOffLoop(request.operation, this.#fd, this.#encode(request));
    return this.#collect(request).replies;
  }

  namespaceCookie(): number | undefined {
    const value = new BigUint64Array(1);
    const length = Uint32Array.of(value.byteLength);
    const result = libc.getsockopt(this.#fd, SOL_SOCKET, SO_NETNS_COOKIE, value, length);
    return result < 0 ? undefined : Number(value[0]);
  }

  close(): void {
    libc.close(this.#fd);
  }

  #encode({ type, flags = 0, payload }: Request): Buffer {
    this.#sequence = (this.#sequence + 1) >>> 0;
    const all = flags | NLM_F_REQUEST | NLM_F_ACK;
    return encodeMessage({ type, flags: all, sequence: this.#sequence, payload: joined(payload) });
  }

  #collect({ operation, ignore = [] }: Request): { replies: Buffer[]; consistent: boolean } {
    const replies = [];
    let consistent = true;
    for (;;) {
      const length = checked(operation, libc.recv(this.#fd, inbox, inbox.length, MSG_TRUNC));
      if (length > inbox.length) throw new KernelError(operation, EMSGSIZE);
      for (const message of decodeMessages(Buffer.from(inbox.subarray(0, length)))) {
        if (message.sequence !== this.#sequence) continue;
        if (message.flags & NLM_F_DUMP_INTR) consistent = false;
        if (message.type === NLMSG_ERROR || message.type === NLMSG_DONE) {
          const { errno, explanation } = decodeOutcome(message);
          if (errno !== 0 && !ignore.includes(codeOf(errno)))
            throw new KernelError(operation, errno, explanation);
          return { replies, consistent };
        }
        replies.push(message.payload);
      }
    }
  }
}
