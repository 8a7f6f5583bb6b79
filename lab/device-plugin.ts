import { fileURLToPath } from 'node:url';
import type { V1Node } from '@kubernetes/client-node';
import { build } from 'esbuild';
import type { Background } from './cluster/background.ts';
import type { Cluster } from './cluster/cluster.ts';
import type { Worker } from './cluster/worker.ts';
import { until } from './process.ts';

const PROGRAM = '/run/device-plugin.mjs';

export interface Offer {
  readonly resource: string;
  /** Each device's ID, with the content of its device-info file if it has one. */
  readonly devices: Readonly<Record<string, object | undefined>>;
}

async function bundle(): Promise<Uint8Array | string> {
  const { outputFiles } = await build({
    entryPoints: [fileURLToPath(new URL('device-plugin-server.ts', import.meta.url))],
    banner: { js: `import { createRequire } from 'node:module'; const require = createRequire('/');` },
    bundle: true,
    platform: 'node',
    format: 'esm',
    write: false,
  });
  return outputFiles[0]?.contents ?? '';
}

/** Runs a device plugin beside the worker's kubelet, and returns once the Node lists its devices. */
export async function offerDevices(
  cluster: Cluster,
  worker: Worker,
  { resource, devices }: Offer,
): Promise<Background> {
  for (const [id, info] of Object.entries(devices)) {
    const name = `${resource.replaceAll('/', '-')}-${id}-device.json`;
    if (info) worker.writeFile(`/run/k8s.cni.cncf.io/devinfo/dp/${name}`, JSON.stringify(info));
  }
  worker.writeFile(PROGRAM, await bundle());
  const ids = Object.keys(devices);
  const plugin = worker.spawn(['node', PROGRAM, resource, ...ids]);
  await until(`${worker.name} to list ${resource}`, async () => {
    const node = await cluster.api.get<V1Node>('Node', worker.name);
    if (node?.status?.allocatable?.[resource] === String(ids.length)) return true;
    throw new Error(plugin.stderr);
  });
  return plugin;
}
