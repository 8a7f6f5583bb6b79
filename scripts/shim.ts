import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Architecture, ARCHITECTURES, goArch } from './host/architecture.ts';

const SOURCE = fileURLToPath(new URL('../shim/shim.c', import.meta.url));
const FLAGS = ['-static', '-Os', '-s', '-std=gnu11', '-Wall', '-Wextra', '-Werror'];

export const NATIVE_COMPILER = process.env['CC'] ?? 'cc';

/**
 * Links with the musl of Debian's musl-dev under `root`, or else with the compiler's own C library.
 * Every Pod waits for the shim, which takes about 0.4 ms longer with glibc.
 */
export function compileShim(
  dist: string,
  architecture: Architecture = goArch,
  compiler = NATIVE_COMPILER,
  root = '/',
): void {
  const { node, musl } = ARCHITECTURES[architecture];
  const headers = join(root, 'usr/include', musl);
  const archives = join(root, 'usr/lib', musl);
  const libc = existsSync(headers) ? ['-nostdinc', '-isystem', headers, '-B', archives, '-L', archives] : [];
  const program = join(dist, 'shim', `patchbay-${node}`);
  execFileSync(compiler, [...FLAGS, ...libc, '-o', program, SOURCE], { stdio: 'inherit' });
}
