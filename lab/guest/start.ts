import { mkdirSync } from 'node:fs';
import { APP } from '../cluster/cluster.ts';
import { API_ADDRESS, API_PORT, CONTROL_PLANE, inNetnsOf } from '../cluster/layout.ts';
import { kubeconfigOf } from '../cluster/pki.ts';
import { startLab } from '../cluster/start.ts';
import { Guest, MACHINE_FOLDER } from './guest.ts';
import { ensureImage } from './image.ts';
import { bootMachine } from './machine.ts';

const PRIMARY = {
  cniVersion: '1.0.0',
  name: 'primary',
  plugins: [{ type: 'ptp', ipam: { type: 'host-local', subnet: '10.244.0.0/16' } }],
};

export interface GuestLab extends AsyncDisposable {
  readonly guest: Guest;
}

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

/** An API server with the CRDs, and the guest as its one Node, with the agent serving. */
export async function startGuest(label: string): Promise<GuestLab> {
  const image = await ensureImage();
  const lab = await startLab({ label, workers: 0, install: 'crds' });
  let machine: AsyncDisposable | undefined;
  const stop = async () => {
    await machine?.[Symbol.asyncDispose]();
    await lab.stop();
  };
  try {
    mkdirSync(MACHINE_FOLDER);
    const { logs } = lab.cluster.handle;
    const inNetns = inNetnsOf(CONTROL_PLANE);
    machine = await bootMachine({ image, folder: MACHINE_FOLDER, app: APP, logs, inNetns });
    const guest = new Guest(lab.cluster);
    await join(guest);
    return { guest, [Symbol.asyncDispose]: stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
