import { lstatSync, readlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Fault } from '../../model/fault.ts';
import { quote } from '../../model/text.ts';

const MAX_LINKS = 40;

/**
 * Resolves a path as if `root` were the root directory. The kernel would follow an absolute symbolic link,
 * such as /var/run to /run, out of that tree and into this process's own.
 */
export function pathUnder(root: string, path: string): string {
  const rest = path.split('/');
  let reached = '/';
  let links = 0;
  for (let step = rest.shift(); step !== undefined; step = rest.shift()) {
    const next = resolve(reached, step);
    if (next === '/' || !lstatSync(join(root, next), { throwIfNoEntry: false })?.isSymbolicLink()) {
      reached = next;
      continue;
    }
    if (++links > MAX_LINKS) throw new Fault('InvalidNetwork', `${quote(path)} is a loop of symbolic links`);
    const target = readlinkSync(join(root, next));
    if (target.startsWith('/')) reached = '/';
    rest.unshift(...target.split('/'));
  }
  return join(root, reached);
}
