// The DaemonSet that runs wireguard-go apart from the agent, so that traffic flows while the agent's Pod is replaced.
import type { JsonObject } from '../model/schema.ts';

export const LAUNCHER = 'patchbay-wireguard-go';
/** Where wireguard-go always puts its control sockets. */
export const SOCKET_FOLDER = '/var/run/wireguard';
/** Under the agent's run folder. The launcher sees it as `SOCKET_FOLDER`. */
export const LAUNCHER_FOLDER = 'overlay/wireguard-go';
/** A FIFO in that folder. The launcher has it open only while it runs no wireguard-go, and reads a link's name. */
export const LAUNCHER_FIFO = 'start';

// A shell that is PID 1 gets only the signals that it traps, and acts on them only in `wait`.
const SCRIPT = `trap exit TERM INT
fifo=${SOCKET_FOLDER}/${LAUNCHER_FIFO}
while [ -p $fifo ] || mkfifo -m 600 $fifo; do
  read -r link < $fifo && /usr/bin/wireguard-go --foreground "$link"
done &
wait`;

/** On a node with no overlay, or with WireGuard in its kernel, the Pod is a shell asleep on a FIFO. */
export function launcherDaemonSet({ namespace, image }: { namespace: string; image: string }): JsonObject {
  const labels = { 'app.kubernetes.io/name': LAUNCHER, 'app.kubernetes.io/part-of': 'patchbay' };
  const container = {
    name: 'wireguard-go',
    image,
    imagePullPolicy: 'IfNotPresent',
    command: ['/bin/sh', '-c', SCRIPT],
    env: [{ name: 'WG_PROCESS_FOREGROUND', value: '1' }],
    resources: { requests: { cpu: '10m', memory: '16Mi' } },
    securityContext: {
      runAsUser: 0,
      allowPrivilegeEscalation: false,
      capabilities: { drop: ['ALL'], add: ['NET_ADMIN'] },
      seLinuxOptions: { type: 'spc_t' },
    },
    volumeMounts: [
      { name: 'sockets', mountPath: SOCKET_FOLDER },
      { name: 'tun', mountPath: '/dev/net' },
    ],
  };
  const pod = {
    hostNetwork: true,
    automountServiceAccountToken: false,
    priorityClassName: 'system-node-critical',
    nodeSelector: { 'kubernetes.io/os': 'linux' },
    tolerations: [{ operator: 'Exists' }],
    containers: [container],
    volumes: [
      { name: 'sockets', hostPath: { path: `/run/patchbay/${LAUNCHER_FOLDER}`, type: 'DirectoryOrCreate' } },
      { name: 'tun', hostPath: { path: '/dev/net', type: 'DirectoryOrCreate' } },
    ],
  };
  return {
    apiVersion: 'apps/v1',
    kind: 'DaemonSet',
    metadata: { name: LAUNCHER, namespace, labels },
    spec: {
      selector: { matchLabels: labels },
      updateStrategy: { type: 'OnDelete' },
      template: { metadata: { labels }, spec: pod },
    },
  };
}
