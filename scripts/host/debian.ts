import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { lock } from './lock.ts';
import { attempt, findProgram, isRoot, run, systemPath } from './process.ts';

async function missingAmong(packages: readonly string[]): Promise<string[]> {
  const { stdout } = await attempt([
    'dpkg-query',
    '-W',
    '-f',
    '${Package} ${db:Status-Status}\n',
    ...packages,
  ]);
  const lines = new Set(stdout.split('\n'));
  return packages.filter((name) => !lines.has(`${name} installed`));
}

/** Keeps packages from starting their services. A policy that the machine already has stays in force. */
function holdServices(): Disposable {
  const policy = '/usr/sbin/policy-rc.d';
  if (existsSync(policy)) return { [Symbol.dispose]() {} };
  writeFileSync(policy, '#!/bin/sh\nexit 101\n', { mode: 0o755 });
  return { [Symbol.dispose]: () => rmSync(policy, { force: true }) };
}

/** Installs those of Debian's `packages` that are missing, and says so first. Starts none of their services. */
export async function ensureDebianPackages(packages: readonly string[]): Promise<void> {
  if (packages.length === 0) return;
  if (!findProgram('apt-get')) {
    throw new Error(`Debian's ${packages.join(', ')} must be installed, and this machine has no apt-get.`);
  }
  if ((await missingAmong(packages)).length === 0) return;
  if (!isRoot())
    throw new Error(`Run as root, or install ${(await missingAmong(packages)).join(' ')} first.`);

  using _lock = await lock('patchbay-apt', 'Waiting for another set-up to finish with apt.');
  const missing = await missingAmong(packages);
  if (missing.length === 0) return;
  console.error(`Installing with apt-get: ${missing.join(' ')}`);
  using _hold = holdServices();
  const apt = ['apt-get', '-qq', '-o', 'DPkg::Lock::Timeout=600'];
  const install = [...apt, 'install', '-y', '--no-install-recommends', ...missing];
  const env = { DEBIAN_FRONTEND: 'noninteractive', PATH: systemPath };
  if ((await attempt(install, { env })).code === 0) return;
  // The package lists are absent or stale.
  await run([...apt, 'update'], { env });
  await run(install, { env });
}

/** A C compiler and a static libc, for the shim. On Debian it gets musl, as a release's does. */
export async function ensureCompiler(): Promise<void> {
  if (findProgram('apt-get')) await ensureDebianPackages(['musl-dev']);
  if (!findProgram('cc')) return ensureDebianPackages(['gcc', 'libc6-dev']);
  const libc = await run(['cc', '-print-file-name=libc.a']);
  if (!libc.startsWith('/')) await ensureDebianPackages(['libc6-dev']);
}
