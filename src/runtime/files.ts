import { renameSync, statSync, writeFileSync } from 'node:fs';
import { hasCode } from '../model/fault.ts';

/** Unlike `existsSync`, it throws on a transient error such as EIO, which says nothing about the path. */
export function exists(path: string): boolean {
  try {
    statSync(path);
    return true;
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENOTDIR', 'EACCES', 'ELOOP', 'ENAMETOOLONG')) return false;
    throw error;
  }
}

/**
 * Writes a file of mode 0600 by rename, so that it always holds the old text or the new. The temporary name is
 * fixed, so kills leave at most one stale file. write-file-atomic would rename a file that a full disk cut short.
 */
export function replaceFile(
  path: string,
  text: string,
  { temporary = `${path}.new`, flush = true } = {},
): void {
  writeFileSync(temporary, text, { mode: 0o600, flush });
  renameSync(temporary, path);
}
