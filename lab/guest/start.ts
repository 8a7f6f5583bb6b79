import { mkdirSync } from 'node:fs';
import type { TestProject } from 'vitest/node';
import { APP } from '../cluster/cluster.ts';
import { API_ADDRESS, API_PORT, CONTROL_PLANE, inNetnsOf } from '../cluster/layout.ts';
import { kubeconfigOf } from '../cluster/pki.ts';
import { startLab } from '../cluster/start.ts';
import type {} from '../suite.ts';
import { Guest, MACHINE_FOLDER } from './guest.ts';
import { ensureImage } from './image.ts';
import { bootMachine } from './machine.ts';

const PRIMARY = {
  cniVersion: '1.0.0',
  name: 'primary',
  plugins: [{ type: 'ptp', ipam: { type: 'host-local', subnet: '10.244.0.0/16' } }],
};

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

/** A suite's global set-up: an API server with the CRDs, and the guest as its one Node. */
export async function setUpGuest(project: TestProject) {
  const image = await ensureImage();
  const lab = await startLab({ label: 'devices', workers: 0, install: 'crds' });
  project.provide('lab', lab.cluster.handle);
  mkdirSync(MACHINE_FOLDER);
  try {
    const { logs } = lab.cluster.handle;
    const inNetns = inNetnsOf(CONTROL_PLANE);
    const machine = await bootMachine({ image, folder: MACHINE_FOLDER, app: APP, logs, inNetns });
    await join(new Guest(lab.cluster));
    return async () => {
      await machine[Symbol.asyncDispose]();
      await lab.stop();
    };
  } catch (error) {
    await lab.stop();
    throw error;
  }
}
