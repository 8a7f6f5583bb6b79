import { ADMISSION_PORT } from '../kube/admission-webhooks.ts';
import type { JsonObject } from '../model/schema.ts';

export interface Install {
  readonly namespace: string;
  readonly image: string;
  readonly mode: 'primary' | 'delegate';
  readonly cniBinDir: string;
  readonly cniConfDir: string;
  readonly kubeletDir: string;
}

export function labelsOf(name: string): Record<string, string> {
  return { 'app.kubernetes.io/name': name, 'app.kubernetes.io/part-of': 'patchbay' };
}

function workload(
  kind: string,
  name: string,
  { namespace }: Install,
  parts: { spec: JsonObject; pod: JsonObject },
): JsonObject {
  return {
    apiVersion: 'apps/v1',
    kind,
    metadata: { name, namespace, labels: labelsOf(name) },
    spec: {
      ...parts.spec,
      selector: { matchLabels: { 'app.kubernetes.io/name': name } },
      template: {
        metadata: { labels: labelsOf(name) },
        // On the host's network, so that neither part depends on the CNI that it is.
        spec: {
          serviceAccountName: name,
          hostNetwork: true,
          nodeSelector: { 'kubernetes.io/os': 'linux' },
          ...parts.pod,
        },
      },
    },
  };
}

/** Each folder has the same path inside the Pod, so that paths from the runtime and for plugins need no mapping. */
function hostFolders({
  cniBinDir,
  cniConfDir,
  kubeletDir,
}: Install): { name: string; path: string; propagation?: string; readOnly?: boolean }[] {
  return [
    { name: 'cni-bin', path: cniBinDir },
    { name: 'cni-conf', path: cniConfDir },
    { name: 'nad-conf', path: '/etc/cni/multus/net.d', readOnly: true },
    { name: 'cni-state', path: '/var/lib/cni' },
    { name: 'state', path: '/var/lib/patchbay' },
    { name: 'pod-resources', path: `${kubeletDir}/pod-resources` },
    // The runtime's and Open vSwitch's sockets, device-info files, and namespaces as they are mounted.
    { name: 'host-run', path: '/run', propagation: 'HostToContainer' },
    { name: 'netns', path: '/run/netns', propagation: 'Bidirectional' },
    { name: 'run', path: '/run/patchbay', propagation: 'Bidirectional' },
  ];
}

export function agentDaemonSet(install: Install): JsonObject {
  const folders = hostFolders(install);
  const container = {
    name: 'agent',
    image: install.image,
    imagePullPolicy: 'IfNotPresent',
    command: ['patchbay', 'agent'],
    args: [
      '--node-name=$(NODE_NAME)',
      `--mode=${install.mode}`,
      `--cni-bin-dir=${install.cniBinDir}`,
      `--cni-conf-dir=${install.cniConfDir}`,
      `--kubelet-dir=${install.kubeletDir}`,
      '--metrics-address=:9641',
    ],
    env: [{ name: 'NODE_NAME', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }],
    ports: [{ name: 'metrics', containerPort: 9641 }],
    readinessProbe: { tcpSocket: { port: 'metrics' }, periodSeconds: 1 },
    securityContext: { privileged: true },
    // No CPU limit: throttling would sit in the path of every Pod's start.
    resources: { requests: { cpu: '20m', memory: '100Mi' } },
    volumeMounts: folders.map(({ name, path, propagation, readOnly }) => ({
      name,
      mountPath: path,
      mountPropagation: propagation,
      readOnly,
    })),
  };
  return workload('DaemonSet', 'patchbay-agent', install, {
    spec: { updateStrategy: { type: 'RollingUpdate', rollingUpdate: { maxUnavailable: '10%' } } },
    pod: {
      hostPID: true,
      priorityClassName: 'system-node-critical',
      terminationGracePeriodSeconds: 10,
      tolerations: [{ operator: 'Exists' }],
      containers: [container],
      volumes: folders.map(({ name, path }) => ({ name, hostPath: { path, type: 'DirectoryOrCreate' } })),
    },
  });
}

export function controllerDeployment(install: Install): JsonObject {
  const container = {
    name: 'controller',
    image: install.image,
    imagePullPolicy: 'IfNotPresent',
    command: ['patchbay', 'controller'],
    // No port is declared: on the host's network, that would keep a second replica off the node.
    readinessProbe: { tcpSocket: { port: ADMISSION_PORT }, periodSeconds: 2 },
    securityContext: {
      runAsNonRoot: true,
      runAsUser: 65_532,
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'] },
    },
    resources: { requests: { cpu: '10m', memory: '100Mi' } },
  };
  const apart = {
    topologyKey: 'kubernetes.io/hostname',
    labelSelector: { matchLabels: labelsOf('patchbay-controller') },
  };
  return workload('Deployment', 'patchbay-controller', install, {
    // The second takes over when the first one's node is the one whose addresses must be reclaimed.
    spec: { replicas: 2 },
    pod: {
      priorityClassName: 'system-cluster-critical',
      tolerations: [{ key: 'node-role.kubernetes.io/control-plane', operator: 'Exists' }],
      affinity: {
        podAntiAffinity: {
          preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, podAffinityTerm: apart }],
        },
      },
      containers: [container],
    },
  });
}
