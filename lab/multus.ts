// The Multus stack on the lab's workers, from a folder of its binaries that the user supplies.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Api } from './cluster/api.ts';
import type { Background } from './cluster/background.ts';
import type { Cluster } from './cluster/cluster.ts';
import { API_ADDRESS, API_PORT } from './cluster/layout.ts';
import type { Worker } from './cluster/worker.ts';
import { until } from './process.ts';

/** Names that folder. */
export const MULTUS_FOLDER = process.env['PATCHBAY_MULTUS_BIN'];
export const MULTUS_CONFIG = '/etc/cni/net.d/00-multus.conf';

const PROGRAMS = ['multus-daemon', 'multus-shim', 'whereabouts', 'dynamic-networks-controller'];
const ACCOUNT = '/run/secrets/kubernetes.io/serviceaccount';
const WHEREABOUTS_KINDS = {
  IPPool: 'ippools',
  OverlappingRangeIPReservation: 'overlappingrangeipreservations',
};

/** The kinds that Whereabouts keeps its addresses in, with no schema. */
export async function installWhereaboutsCrds(api: Api): Promise<AsyncDisposable> {
  const group = 'whereabouts.cni.cncf.io';
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const versions = [{ name: 'v1alpha1', served: true, storage: true, schema }];
  for (const [kind, plural] of Object.entries(WHEREABOUTS_KINDS)) {
    const spec = { group, scope: 'Namespaced', names: { kind, plural }, versions };
    await api.apply({ kind: 'CustomResourceDefinition', metadata: { name: `${plural}.${group}` }, spec });
  }
  for (const plural of Object.values(WHEREABOUTS_KINDS))
    await until(`${plural} to be served`, () => api.request('GET', `/apis/${group}/v1alpha1/${plural}`));
  return {
    async [Symbol.asyncDispose]() {
      const names = Object.values(WHEREABOUTS_KINDS).map((plural) => `${plural}.${group}`);
      for (const name of names) await api.delete('CustomResourceDefinition', name);
      for (const name of names)
        await until(`${name} to go`, async () => !(await api.get('CustomResourceDefinition', name)));
    },
  };
}

export interface MultusNode {
  readonly daemon: Background;
  readonly hotPlug: Background;
}

async function startOn(worker: Worker, folder: string, token: string): Promise<MultusNode> {
  for (const name of PROGRAMS)
    worker.writeFile(`/opt/cni/bin/${name}`, readFileSync(join(folder, name)), 0o755);
  const files = {
    [`${ACCOUNT}/token`]: token,
    [`${ACCOUNT}/ca.crt`]: worker.readFile('/etc/kubernetes/ca.crt'),
    '/etc/hostname': worker.name,
    '/etc/cni/net.d/whereabouts.d/whereabouts.conf': {
      datastore: 'kubernetes',
      kubernetes: { kubeconfig: worker.kubeconfig },
    },
    '/etc/multus.json': {
      cniVersion: '1.0.0',
      cniConfigDir: '/etc/cni/net.d',
      multusAutoconfigDir: '/etc/cni/net.d',
      multusConfigFile: 'auto',
      socketDir: '/run/multus/',
    },
    '/etc/hot-plug.json': { multusSocketPath: '/run/multus/multus.sock' },
  };
  for (const [path, content] of Object.entries(files))
    worker.writeFile(path, typeof content === 'string' ? content : JSON.stringify(content));
  const env = {
    KUBERNETES_SERVICE_HOST: API_ADDRESS,
    KUBERNETES_SERVICE_PORT: String(API_PORT),
    MULTUS_NODE_NAME: worker.name,
    NODE_NAME: worker.name,
  };
  const daemon = worker.spawn(['/opt/cni/bin/multus-daemon', '-config', '/etc/multus.json'], { env });
  await until(
    "Multus's config",
    () => worker.exists(MULTUS_CONFIG) || Promise.reject(new Error(daemon.stderr)),
  );
  return {
    daemon,
    hotPlug: worker.spawn(['/opt/cni/bin/dynamic-networks-controller', '-config', '/etc/hot-plug.json'], {
      env,
    }),
  };
}

/** Makes Multus the CNI of every worker, until the lab ends. The NAD's CRD must be there. */
export async function startMultus(cluster: Cluster, folder: string): Promise<Map<string, MultusNode>> {
  const missing = PROGRAMS.filter((name) => !existsSync(join(folder, name)));
  if (missing.length > 0) throw new Error(`${folder} lacks ${missing.join(', ')}`);
  await installWhereaboutsCrds(cluster.api);
  await cluster.kubectl('create', 'serviceaccount', 'multus', '-n', 'kube-system');
  await cluster.kubectl(
    'create',
    'clusterrolebinding',
    'multus',
    '--clusterrole=cluster-admin',
    '--serviceaccount=kube-system:multus',
  );
  const token = (await cluster.kubectl('create', 'token', 'multus', '-n', 'kube-system')).trim();
  return new Map(
    await Promise.all(
      cluster.workers.map(async (worker) => [worker.name, await startOn(worker, folder, token)] as const),
    ),
  );
}
