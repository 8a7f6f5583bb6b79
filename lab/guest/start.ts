import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { inspect } from 'node:util';
import type { TestProject } from 'vitest/node';
import { replaceFile } from '../../src/runtime/files.ts';
import { APP } from '../cluster/cluster.ts';
import { API_ADDRESS, API_PORT, CONTROL_PLANE, inNetnsOf } from '../cluster/layout.ts';
import { kubeconfigOf } from '../cluster/pki.ts';
import { startLab } from '../cluster/start.ts';
import { until } from '../process.ts';
import type {} from '../suite.ts';
import { Guest, MACHINE_FOLDER } from './guest.ts';
import { ensureImage } from './image.ts';
import { bootMachine } from './machine.ts';

const PRIMARY = {
  cniVersion: '1.0.0',
  name: 'primary',
  plugins: [{ type: 'ptp', ipam: { type: 'host-local', subnet: '10.244.0.0/16' } }],
};

/** Written when the boot ends: empty after a success, and otherwise the error. */
const BOOT_OUTCOME = `${MACHINE_FOLDER}/boot-outcome`;

async function join(guest: Guest): Promise<void> {
  const { api } = guest.cluster;
  await Promise.all([
    api.apply({
      kind: 'Node',
      metadata: { name: guest.name, labels: { 'kubernetes.io/hostname': guest.name } },
    }),
    guest.writeFile(guest.kubeconfig, kubeconfigOf('admin', `https://${API_ADDRESS}:${API_PORT}`)),
    guest.writeFile('/etc/cni/net.d/10-primary.conflist', JSON.stringify(PRIMARY)),
  ]);
  await guest.agent.start();
}

/**
 * A suite's global set-up: an API server with the CRDs, and the guest as its one Node. The guest boots in the
 * background, so that files that do not need it can run meanwhile.
 */
export const guestSetup = (label: string) => async (project: TestProject) => {
  const image = await ensureImage();
  const lab = await startLab({ label, workers: 0, install: 'crds' });
  project.provide('lab', lab.cluster.handle);
  mkdirSync(MACHINE_FOLDER);
  let machine: AsyncDisposable | undefined;
  const boot = async () => {
    const { logs } = lab.cluster.handle;
    const inNetns = inNetnsOf(CONTROL_PLANE);
    machine = await bootMachine({ image, folder: MACHINE_FOLDER, app: APP, logs, inNetns });
    await join(new Guest(lab.cluster));
    return '';
  };
  const booting = boot()
    .catch((error: unknown) => inspect(error))
    .then((outcome) => replaceFile(BOOT_OUTCOME, outcome));
  return async () => {
    await booting;
    await machine?.[Symbol.asyncDispose]();
    await lab.stop();
  };
};

/** Waits until the guest's agent has served for the first time, and throws if the boot failed. */
export async function guestBooted(): Promise<void> {
  await until('the guest to boot', () => existsSync(BOOT_OUTCOME), { timeout: 330_000 });
  const error = readFileSync(BOOT_OUTCOME, 'utf8');
  if (error) throw new Error(error);
}
