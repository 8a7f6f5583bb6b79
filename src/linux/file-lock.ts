import { closeSync, constants, openSync } from 'node:fs';
import { poll } from '../runtime/poll.ts';
import { Fault, hasCode } from '../model/fault.ts';
import { quote } from '../model/text.ts';
import { checked, libc } from './libc.ts';

const LOCK_EX = 2;
const LOCK_NB = 4;
const LOCK_UN = 8;

function tryLock(fd: number, path: string): boolean {
  try {
    checked(`lock ${quote(path)}`, libc.flock(fd, LOCK_EX | LOCK_NB));
    return true;
  } catch (error) {
    if (hasCode(error, 'EAGAIN', 'EINTR')) return false;
    throw error;
  }
}

/** Takes an exclusive flock on a folder for as long as this process lives. False if another process has it. */
export function lockForLife(folder: string): boolean {
  return tryLock(openSync(folder, constants.O_RDONLY), folder);
}

/**
 * Runs work under an exclusive flock on the file, which is made if its folder exists. It excludes other processes
 * and other calls in this one, and waits on timers, since a blocked pool thread would stall file I/O.
 */
export async function withFileLock<T>(
  path: string,
  work: () => T | Promise<T>,
  timeoutMs = 10_000,
): Promise<T> {
  const fd = openSync(path, constants.O_RDONLY | constants.O_CREAT, 0o640);
  try {
    const locked = await poll(timeoutMs, () => tryLock(fd, path), 5);
    if (!locked) {
      throw new Fault(
        'LockHeld',
        `${quote(path)} stayed locked for ${timeoutMs / 1000} s; find its holder with lslocks`,
      );
    }
    return await work();
  } finally {
    // A child between fork and exec shares the lock, and closing alone would leave it held.
    libc.flock(fd, LOCK_UN);
    closeSync(fd);
  }
}
