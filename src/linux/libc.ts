// The FFI boundary. Constants and layouts under src/linux/ are those that x64 and arm64 share.
import { getSystemErrorMap } from 'node:util';
import koffi from 'koffi';
import { Fault } from '../model/fault.ts';
import { printable } from '../model/text.ts';

const KNOWN = getSystemErrorMap();

/** An errno's name, such as `ENODEV`. */
export function codeOf(errno: number): string {
  const named = errno === koffi.os.errno.EOPNOTSUPP ? 'EOPNOTSUPP' : KNOWN.get(-errno)?.[0];
  return named ?? Object.entries(koffi.os.errno).find(([, n]) => n === errno)?.[0] ?? `E${errno}`;
}

/** A system call or netlink request that the kernel refused. */
export class KernelError extends Fault {
  override readonly name = 'KernelError';
  readonly operation: string;
  readonly errno: number;
  readonly code: string;
  /** The kernel's own words, from an extended acknowledgement. */
  readonly explanation: string | undefined;

  constructor(operation: string, errno: number, explanation?: string) {
    const meaning = KNOWN.get(-errno)?.[1];
    const code = codeOf(errno);
    super(
      'KernelRefused',
      printable(`cannot ${operation}: ${explanation ?? meaning ?? 'refused'} (${code})`),
    );
    this.operation = operation;
    this.errno = errno;
    this.code = code;
    this.explanation = explanation;
  }
}

interface Call<Arguments extends unknown[]> {
  (...values: Arguments): number;
  async(...values: [...Arguments, (error: unknown, result: number) => void]): void;
}

/** Ends with null. */
type Strings = readonly (string | null)[];

interface MessageHeader {
  readonly iov: { readonly base: Buffer; readonly length: number };
  readonly iovCount: number;
  readonly control: Buffer;
  readonly controlLength: number;
}

let library: ReturnType<typeof koffi.load> | undefined;
const iovec = koffi.struct({ base: 'void *', length: 'size_t' });
koffi.struct('msghdr', {
  name: 'void *',
  nameLength: 'uint32_t',
  iov: koffi.pointer(iovec),
  iovCount: 'size_t',
  control: 'void *',
  controlLength: 'size_t',
  flags: 'int',
});

/** Bound at the first call, so that the CLI can import the drivers' checks where there is no such library. */
function declare<Arguments extends unknown[]>(prototype: string): Call<Arguments> {
  let bound: Call<Arguments> | undefined;
  const call = (): Call<Arguments> => {
    library ??= koffi.load('libc.so.6');
    bound ??= library.func(prototype);
    return bound;
  };
  const async: Call<Arguments>['async'] = (...values) => call().async(...values);
  return Object.assign((...values: Arguments) => call()(...values), { async });
}

export const libc = {
  socket: declare<[number, number, number]>('int socket(int, int, int)'),
  bind: declare<[number, Buffer, number]>('int bind(int, const void *, uint32_t)'),
  connect: declare<[number, Buffer, number]>('int connect(int, const void *, uint32_t)'),
  setsockopt: declare<[number, number, number, Int32Array, number]>(
    'int setsockopt(int, int, int, const void *, uint32_t)',
  ),
  getsockopt: declare<[number, number, number, BigUint64Array, Uint32Array]>(
    'int getsockopt(int, int, int, void *, void *)',
  ),
  send: declare<[number, Buffer, number, number]>('long send(int, const void *, size_t, int)'),
  sendto: declare<[number, Buffer, number, number, Buffer, number]>(
    'long sendto(int, const void *, size_t, int, const void *, uint32_t)',
  ),
  recv: declare<[number, Buffer, number, number]>('long recv(int, void *, size_t, int)'),
  recvmsg: declare<[number, MessageHeader, number]>('long recvmsg(int, msghdr *, int)'),
  close: declare<[number]>('int close(int)'),
  setns: declare<[number, number]>('int setns(int, int)'),
  ioctl: declare<[number, number, Buffer | null]>('int ioctl(int, unsigned long, void *)'),
  unshare: declare<[number]>('int unshare(int)'),
  mount: declare<[string, string, null, number, null]>(
    'int mount(const char *, const char *, const char *, unsigned long, const void *)',
  ),
  umount2: declare<[string, number]>('int umount2(const char *, int)'),
  pipe2: declare<[Int32Array, number]>('int pipe2(void *, int)'),
  waitpid: declare<[number, Int32Array, number]>('int waitpid(int, void *, int)'),
  spawn: declare<[Int32Array, string, Buffer, Buffer, Strings, Strings]>(
    'int posix_spawn(void *, const char *, const void *, const void *, const char **, const char **)',
  ),
  spawnActionsInit: declare<[Buffer]>('int posix_spawn_file_actions_init(void *)'),
  spawnActionsAdddup2: declare<[Buffer, number, number]>(
    'int posix_spawn_file_actions_adddup2(void *, int, int)',
  ),
  spawnActionsDestroy: declare<[Buffer]>('int posix_spawn_file_actions_destroy(void *)'),
  spawnattrInit: declare<[Buffer]>('int posix_spawnattr_init(void *)'),
  spawnattrSetflags: declare<[Buffer, number]>('int posix_spawnattr_setflags(void *, short)'),
  spawnattrSetsigdefault: declare<[Buffer, Buffer]>(
    'int posix_spawnattr_setsigdefault(void *, const void *)',
  ),
  spawnattrSetsigmask: declare<[Buffer, Buffer]>('int posix_spawnattr_setsigmask(void *, const void *)'),
  flock: declare<[number, number]>('int flock(int, int)'),
  mallocTrim: declare<[number]>('int malloc_trim(size_t)'),
};

export const SOL_SOCKET = 1;
export const SOCK_DGRAM = 2;
export const SOCK_RAW = 3;
export const SOCK_CLOEXEC = 0x80000;
export const SOCK_NONBLOCK = 0x800;

/** The result of the call that has just returned, or its errno as a KernelError. */
export function checked(operation: string, result: number): number {
  if (result < 0) throw new KernelError(operation, koffi.errno());
  return result;
}

export function setSocketOption(fd: number, level: number, option: number, value: number): void {
  checked(
    `set socket option ${level}/${option}`,
    libc.setsockopt(fd, level, option, Int32Array.of(value), 4),
  );
}
