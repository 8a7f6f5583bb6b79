import { closeSync, constants, fstatSync, openSync, statSync } from 'node:fs';
import { Fault, hasCode } from '../model/fault.ts';
import { checked, libc } from './libc.ts';
import { NETLINK_ROUTE, netlinkDescriptor, NetlinkSocket, type Request } from './netlink-socket.ts';
import { quote } from '../model/text.ts';

export const OWN_NAMESPACE = '/proc/thread-self/ns/net';

export const CLONE_NEWNET = 0x40000000;
const NS_GET_NSTYPE = 0xb703;
const GONE = ['ENOENT', 'ENOTDIR', 'ESRCH'];

// The namespace that the thread returns to after `enter`. Node opens every file with O_CLOEXEC.
let home: { readonly fd: number; readonly inode: number; readonly device: number } | undefined;

function homeNamespace(): NonNullable<typeof home> {
  if (home) return home;
  const fd = openSync(OWN_NAMESPACE, 'r');
  const { ino, dev } = fstatSync(fd);
  home = { fd, inode: ino, device: dev };
  return home;
}

/** Undefined where the path leads to no namespace. */
function inodeAt(path: string): number | undefined {
  try {
    const { dev, ino } = statSync(path);
    return dev === homeNamespace().device ? ino : undefined;
  } catch (error) {
    if (hasCode(error, ...GONE)) return undefined;
    throw error;
  }
}

/** A namespace's descriptors, which are closed with their last holder. */
interface Descriptors {
  readonly fd: number;
  readonly inode: number;
  readonly sockets: Map<number, NetlinkSocket>;
  cookie?: number;
  holders: number;
}

/** By path. */
const shared = new Map<string, Descriptors>();
/** A loop over all sandboxes would otherwise keep thousands of descriptors until its turn ends. */
const MOST_LINGERING = 100;

function release(path: string, descriptors: Descriptors): void {
  if (--descriptors.holders > 0) return;
  if (shared.get(path) === descriptors) shared.delete(path);
  for (const socket of descriptors.sockets.values()) socket.close();
  closeSync(descriptors.fd);
}

/** An open network namespace. It keeps the namespace and its links alive until it is closed. */
export class Namespace implements Disposable {
  readonly path: string;
  /** The kernel gives the number of a namespace that has ended to a later one. */
  readonly inode: number;
  #descriptors: Descriptors | undefined;

  private constructor(path: string, descriptors: Descriptors) {
    this.path = path;
    this.inode = descriptors.inode;
    this.#descriptors = descriptors;
    descriptors.holders++;
  }

  /**
   * Like `open`, but callers share the descriptors, which last until the end of the turn in which the last one lets go.
   * `locate` gives the place where this process finds the path.
   */
  static openShared(path: string, locate: (path: string) => string): Namespace | undefined {
    // An inode is not reused while it is open.
    const sharedAt = (at: string): Namespace | undefined => {
      const known = shared.get(at);
      return known && inodeAt(at) === known.inode ? new Namespace(at, known) : undefined;
    };
    const found = sharedAt(path);
    if (found) return found;
    const place = locate(path);
    const opened = sharedAt(place) ?? Namespace.open(place);
    if (opened) shared.set(place, opened.#open);
    return opened;
  }

  /** Undefined where the path is missing or is no network namespace, like the file that an unmount leaves. */
  static open(path: string): Namespace | undefined {
    let fd;
    try {
      if (inodeAt(path) === undefined) return undefined;
      fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
    } catch (error) {
      if (hasCode(error, ...GONE)) return undefined;
      throw error;
    }
    if (libc.ioctl(fd, NS_GET_NSTYPE, null) === CLONE_NEWNET)
      return new Namespace(path, { fd, inode: fstatSync(fd).ino, sockets: new Map(), holders: 0 });
    closeSync(fd);
    return undefined;
  }

  /** For a path that is known to be a network namespace. */
  static openExisting(path: string): Namespace {
    const namespace = Namespace.open(path);
    if (!namespace) throw new Fault('InternalError', `${quote(path)} is not a network namespace`);
    return namespace;
  }

  get #open(): Descriptors {
    if (!this.#descriptors) throw new Error(`namespace ${this.path} is used after it was closed`);
    return this.#descriptors;
  }

  get fd(): number {
    return this.#open.fd;
  }

  /** Runs synchronous work with this thread inside. Sockets and /proc/sys/net files opened there stay there. */
  enter<T>(work: () => T): T {
    const { fd, inode } = homeNamespace();
    if (inode === this.inode) return work();
    checked(`enter namespace ${this.path}`, libc.setns(this.fd, CLONE_NEWNET));
    try {
      return work();
    } finally {
      // A thread left in a Pod's namespace would do all later work there.
      if (libc.setns(fd, CLONE_NEWNET) < 0) process.abort();
    }
  }

  /** A number that no other namespace gets until the next boot. Undefined before Linux 5.14. */
  cookie(): number | undefined {
    return (this.#open.cookie ??= this.#socket(NETLINK_ROUTE).namespaceCookie());
  }

  /** For requests that the kernel answers in microseconds. Gives the replies' payloads or throws a KernelError. */
  request(request: Request): Buffer[] {
    return this.#socket(request.protocol ?? NETLINK_ROUTE).request(request);
  }

  /** For requests that wait for an RCU grace period or for hardware. */
  async requestOffLoop(request: Request): Promise<Buffer[]> {
    const socket = this.#openSocket(request.protocol ?? NETLINK_ROUTE);
    try {
      return await socket.requestOffLoop(request);
    } finally {
      socket.close();
    }
  }

  close(): void {
    const descriptors = this.#descriptors;
    this.#descriptors = undefined;
    if (!descriptors) return;
    const lingers =
      descriptors.holders === 1 && shared.get(this.path) === descriptors && shared.size <= MOST_LINGERING;
    if (lingers) setImmediate(release, this.path, descriptors);
    else release(this.path, descriptors);
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #socket(protocol: number): NetlinkSocket {
    const { sockets } = this.#open;
    const socket = sockets.get(protocol) ?? this.#openSocket(protocol);
    sockets.set(protocol, socket);
    return socket;
  }

  #openSocket(protocol: number): NetlinkSocket {
    return new NetlinkSocket(this.enter(() => netlinkDescriptor(protocol)));
  }
}
