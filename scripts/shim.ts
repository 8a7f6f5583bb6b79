import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const SOURCE = fileURLToPath(new URL('../shim/shim.c', import.meta.url));
const FLAGS = ['-static', '-Os', '-s', '-std=gnu11', '-Wall', '-Wextra', '-Werror'];

/** `arch` is as Node.js names it. */
export function compileShim(
  dist: string,
  arch: string = process.arch,
  compiler = process.env['CC'] ?? 'cc',
): void {
  execFileSync(compiler, [...FLAGS, '-o', join(dist, 'shim', `patchbay-${arch}`), SOURCE], {
    stdio: 'inherit',
  });
}
