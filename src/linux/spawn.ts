// Starts processes with posix_spawn. Node.js forks, which takes 4 ms for the agent's address space, and then
// costs a fault for each page that the agent writes to.
import { Socket } from 'node:net';
import { constants } from 'node:os';
import type { Child, Launch } from '../model/child-process.ts';
import { checked, KernelError, libc } from './libc.ts';

const O_CLOEXEC = 0x80000;
const WNOHANG = 1;
const POSIX_SPAWN = { SETSIGDEF: 0x4, SETSIGMASK: 0x8, SETSID: 0x80 } as const;
/** More than any C library's opaque types need. */
const OPAQUE_BYTES = 1024;

const running = new Map<number, (status: number | string) => void>();
let attributes: Buffer | undefined;

function reap(): void {
  const status = new Int32Array(1);
  for (const [pid, resolve] of running) {
    if (libc.waitpid(pid, status, WNOHANG) === 0) continue;
    running.delete(pid);
    const [word = 0] = status;
    const signal = Object.entries(constants.signals).find(([, number]) => number === (word & 0x7f));
    resolve(signal?.[0] ?? word >> 8);
  }
}

/** Gives a child its own session and default signal handling: it would inherit Node.js's ignoring of SIGPIPE. */
function spawnAttributes(): Buffer {
  const made = Buffer.alloc(OPAQUE_BYTES);
  libc.spawnattrInit(made);
  libc.spawnattrSetsigdefault(made, Buffer.alloc(OPAQUE_BYTES, 0xff));
  libc.spawnattrSetsigmask(made, Buffer.alloc(OPAQUE_BYTES));
  libc.spawnattrSetflags(made, POSIX_SPAWN.SETSIGDEF | POSIX_SPAWN.SETSIGMASK | POSIX_SPAWN.SETSID);
  process.on('SIGCHLD', reap);
  return made;
}

export const launch: Launch = (program, args, env): Child => {
  const actions = Buffer.alloc(OPAQUE_BYTES);
  const pid = new Int32Array(1);
  const parentEnds: number[] = [];
  const childEnds: number[] = [];
  libc.spawnActionsInit(actions);
  try {
    for (const stream of [0, 1, 2]) {
      const ends = new Int32Array(2);
      checked('open a pipe', libc.pipe2(ends, O_CLOEXEC));
      const [own = -1, other = -1] = stream === 0 ? ends.toReversed() : ends;
      parentEnds.push(own);
      childEnds.push(other);
      libc.spawnActionsAdddup2(actions, other, stream);
    }
    attributes ??= spawnAttributes();
    const variables = Object.entries(env).map((pair) => pair.join('='));
    const errno = libc.spawn(
      pid,
      program,
      actions,
      attributes,
      [program, ...args, null],
      [...variables, null],
    );
    if (errno !== 0) throw new KernelError(`execute ${program}`, errno);
  } catch (error) {
    for (const fd of parentEnds) libc.close(fd);
    throw error;
  } finally {
    libc.spawnActionsDestroy(actions);
    for (const fd of childEnds) libc.close(fd);
  }
  const [id = 0] = pid;
  const stream = (at: number): Socket =>
    new Socket({ fd: parentEnds[at], readable: at > 0, writable: at === 0 });
  const exited = new Promise<number | string>((resolve) => running.set(id, resolve));
  return { pid: id, stdin: stream(0), stdout: stream(1), stderr: stream(2), exited };
};
