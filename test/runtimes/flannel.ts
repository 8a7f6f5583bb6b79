// Flannel as a DaemonSet with its VXLAN backend, from a folder of its binaries that the user supplies.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Cluster } from '../../lab/cluster/cluster.ts';
import { BUSYBOX_IMAGE } from '../../lab/cluster/images.ts';
import { podRangeOf } from '../../lab/cluster/layout.ts';
import type { Namespace } from '../../lab/cluster/namespace.ts';

/** Has the daemon `flanneld`, statically linked, and the CNI plugin `flannel`. */
export const FLANNEL_FOLDER = process.env['PATCHBAY_FLANNEL_BIN'];
export const FLANNEL_CONFIG = '/etc/cni/net.d/10-flannel.conflist';

/** On a worker, what Flannel's images and its ConfigMap would hold. */
const PAYLOAD = '/opt/flannel';

const NETWORK = { Network: '10.244.0.0/16', Backend: { Type: 'vxlan' } };
const CONFIG = {
  cniVersion: '0.3.1',
  name: 'cbr0',
  plugins: [
    { type: 'flannel', delegate: { isDefaultGateway: true, hairpinMode: true } },
    { type: 'portmap', capabilities: { portMappings: true } },
  ],
};

function podSpec(): object {
  const folders = [PAYLOAD, '/opt/cni/bin', '/etc/cni/net.d', '/run/flannel'];
  const volumeMounts = folders.map((mountPath, index) => ({ name: `host-${index}`, mountPath }));
  const install = `cp ${PAYLOAD}/flannel /opt/cni/bin/ && cp ${PAYLOAD}/cni.json ${FLANNEL_CONFIG}`;
  const flags = [
    '--kube-subnet-mgr',
    '--iface=lan0',
    '--iptables-forward-rules=false',
    `--net-config-path=${PAYLOAD}/network.json`,
  ];
  return {
    hostNetwork: true,
    tolerations: [{ operator: 'Exists' }],
    terminationGracePeriodSeconds: 1,
    initContainers: [{ name: 'install', image: BUSYBOX_IMAGE, command: ['sh', '-c', install], volumeMounts }],
    containers: [
      {
        name: 'flanneld',
        image: BUSYBOX_IMAGE,
        command: [`${PAYLOAD}/flanneld`, ...flags],
        env: [{ name: 'NODE_NAME', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }],
        securityContext: { capabilities: { add: ['NET_ADMIN'] } },
        volumeMounts,
      },
    ],
    volumes: volumeMounts.map(({ name, mountPath }) => ({
      name,
      hostPath: { path: mountPath, type: 'DirectoryOrCreate' },
    })),
  };
}

/** Does not wait for it. */
export async function installFlannel(cluster: Cluster, ns: Namespace, folder: string): Promise<void> {
  for (const worker of cluster.workers) {
    for (const name of ['flanneld', 'flannel'])
      worker.writeFile(`${PAYLOAD}/${name}`, readFileSync(join(folder, name)), 0o755);
    worker.writeFile(`${PAYLOAD}/network.json`, JSON.stringify(NETWORK));
    worker.writeFile(`${PAYLOAD}/cni.json`, JSON.stringify(CONFIG));
    await cluster.api.patch('Node', worker.name, { spec: { podCIDR: podRangeOf(worker.name) } });
  }
  const metadata = { name: 'flannel' };
  const rules = [
    { apiGroups: [''], resources: ['nodes', 'nodes/status'], verbs: ['get', 'list', 'watch', 'patch'] },
  ];
  await ns.apply({ kind: 'ClusterRole', metadata, rules });
  await ns.apply({
    kind: 'ClusterRoleBinding',
    metadata,
    roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: metadata.name },
    subjects: [{ kind: 'ServiceAccount', name: 'default', namespace: ns.name }],
  });
  const labels = { app: 'flannel' };
  await ns.apply({
    kind: 'DaemonSet',
    metadata,
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: podSpec() } },
  });
}
