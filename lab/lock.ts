import { existsSync, readdirSync, readlinkSync } from 'node:fs';
import { type Lock, lock } from '../scripts/host/lock.ts';
import { LAB_NAME } from './cluster/layout.ts';

export type { Lock };

function isOpenHere(name: string): boolean {
  const descriptors = readdirSync('/proc/self/fd').map((number) => `/proc/self/fd/${number}`);
  return descriptors.some((path) => existsSync(path) && readlinkSync(path).endsWith(`/${name}.lock`));
}

/** One lab (cluster, API server, guest or Neutron) runs on a machine at a time. */
export async function lockLab(signal?: AbortSignal): Promise<Lock> {
  if (isOpenHere(LAB_NAME)) {
    throw new Error('This process has a lab already and would wait for itself. Run one suite at a time.');
  }
  return lock(
    LAB_NAME,
    'Another lab is running on this machine; waiting for it to end (`npm run lab:down` ends a kept one).',
    signal,
  );
}
