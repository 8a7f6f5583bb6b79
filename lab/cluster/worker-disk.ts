// A worker's root file system: its own /etc, /opt and /var, and this machine's /usr.
import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { run } from '../process.ts';
import { cgroupsFor } from './cgroups.ts';
import { copyImageStore, snapshotter } from './image-store.ts';
import { BUSYBOX_IMAGE } from './images.ts';
import { addressOf, type LabHandle, netnsOf, podRangeOf, state } from './layout.ts';
import { kubeconfigOf, pki } from './pki.ts';

export interface DiskContents {
  readonly cniPlugins: string;
  readonly imageStore: string;
  /** Programs for the worker's PATH, by name. */
  readonly programs: Readonly<Record<string, string>>;
  /** Folders of this machine that the worker sees, read-only and at the same path. */
  readonly shared: readonly string[];
}

export const rootOf = (worker: string) => state('workers', worker);

const containerdConfig = () => `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "${BUSYBOX_IMAGE}"
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "${snapshotter()}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
  runc = { runtime_type = "io.containerd.runc.v2" }
  # Only its name is Kata's.
  kata-qemu = { runtime_type = "io.containerd.runc.v2" }
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/opt/cni/bin"
`;

// Raising the limit on open files or lowering an OOM score takes CAP_SYS_RESOURCE, which root may lack.
const kubeletConfig = () => ({
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  containerRuntimeEndpoint: 'unix:///run/containerd/containerd.sock',
  authentication: { x509: { clientCAFile: '/etc/kubernetes/ca.crt' } },
  tlsCertFile: '/etc/kubernetes/kubelet.crt',
  tlsPrivateKeyFile: '/etc/kubernetes/kubelet.key',
  cgroupDriver: 'cgroupfs',
  failCgroupV1: false,
  failSwapOn: false,
  oomScoreAdj: 0,
  maxOpenFiles: Number(/open files +\d+ +(\d+)/.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1]),
  maxPods: 250,
  resolvConf: '',
  imageGCHighThresholdPercent: 100,
  evictionHard: { 'memory.available': '100Mi' },
  volumePluginDir: '/var/lib/kubelet/volume-plugins',
  eventRecordQPS: 0,
  containerLogMaxSize: '1Gi',
  featureGates: { KubeletCrashLoopBackOffMax: true },
  crashLoopBackOff: { maxContainerRestartPeriod: '1s' },
});

const KUBE_PROXY_CONFIG = {
  apiVersion: 'kubeproxy.config.k8s.io/v1alpha1',
  kind: 'KubeProxyConfiguration',
  clientConnection: { kubeconfig: '/etc/kubernetes/kube-proxy.kubeconfig' },
  mode: 'nftables',
  nftables: { minSyncPeriod: '100ms' },
  clusterCIDR: '10.244.0.0/16',
  oomScoreAdj: 0,
  // The size of the conntrack table belongs to the whole machine.
  conntrack: { maxPerCore: 0 },
};

const primaryNetwork = (worker: string) => ({
  cniVersion: '1.0.0',
  name: 'podnet',
  plugins: [
    {
      type: 'bridge',
      bridge: 'cni0',
      isDefaultGateway: true,
      hairpinMode: true,
      ipam: { type: 'host-local', ranges: [[{ subnet: podRangeOf(worker) }]] },
    },
  ],
});

const lines = (items: readonly string[]) => items.map((item) => `${item}\n`).join('');

function filesOf(worker: string, shared: readonly string[]): Record<string, string | Buffer> {
  return {
    'etc/passwd': lines(['root:x:0:0::/root:/bin/sh', 'tcpdump:x:100:100::/:/bin/false']),
    'etc/group': 'root:x:0:\n',
    'etc/hosts': '127.0.0.1 localhost\n',
    'etc/resolv.conf': '',
    'etc/os-release': readFileSync('/etc/os-release'),
    'etc/machine-id': lines([randomBytes(16).toString('hex')]),
    'etc/containerd/config.toml': containerdConfig(),
    'etc/cni/net.d/10-podnet.conflist': JSON.stringify(primaryNetwork(worker)),
    'etc/kubernetes/ca.crt': readFileSync(pki('ca.crt')),
    'etc/kubernetes/kubelet.crt': readFileSync(pki(`${worker}.crt`)),
    'etc/kubernetes/kubelet.key': readFileSync(pki(`${worker}.key`)),
    'etc/kubernetes/kubelet.json': JSON.stringify(kubeletConfig()),
    'etc/kubernetes/kubelet.kubeconfig': kubeconfigOf(worker),
    'etc/kubernetes/kube-proxy.json': JSON.stringify(KUBE_PROXY_CONFIG),
    'etc/kubernetes/kube-proxy.kubeconfig': kubeconfigOf('kube-proxy'),
    'etc/kubernetes/admin.kubeconfig': kubeconfigOf('admin'),
    'lab/address': addressOf(worker),
    'lab/cgroups': lines(cgroupsFor(netnsOf(worker))),
    'lab/shared': lines(shared),
  };
}

/** The fewest folders that cover `folders`. */
function outermost(folders: readonly string[]): string[] {
  return [...new Set(folders)].filter((folder) => !folders.some((other) => folder.startsWith(`${other}/`)));
}

export async function createDisk(worker: string, handle: LabHandle, contents: DiskContents): Promise<void> {
  const root = rootOf(worker);
  const node = realpathSync(process.execPath);
  const programs = { ...handle.programs, node, ...contents.programs };
  const homes = [...Object.values(handle.programs).map(dirname), dirname(node), join(node, '../../lib')];
  // Some programs in /usr are links through /etc/alternatives, and a test may install one after the workers' start.
  const shared = outermost([
    '/usr',
    ...['/etc/alternatives', ...homes].filter(existsSync),
    ...contents.shared,
  ]);

  for (const [path, content] of Object.entries(filesOf(worker, shared))) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content);
  }
  for (const folder of [
    'run',
    'proc',
    'sys',
    'dev',
    'tmp',
    'root',
    'var/log',
    'var/lib',
    'opt/cni',
    'lab/bin',
  ]) {
    mkdirSync(join(root, folder), { recursive: true });
  }
  for (const folder of ['bin', 'sbin', 'lib', 'lib64']) symlinkSync(`usr/${folder}`, join(root, folder));
  symlinkSync('../run', join(root, 'var/run'));
  for (const [name, path] of Object.entries(programs)) symlinkSync(path, join(root, 'lab/bin', name));

  const settings = ['ld.so.cache', 'protocols', 'iproute2'].map((name) => `/etc/${name}`);
  await run(['cp', '-a', ...settings.filter(existsSync), join(root, 'etc')]);
  await copyImageStore(contents.imageStore, join(root, 'var/lib/containerd'));
  await run(['cp', '-rL', contents.cniPlugins, join(root, 'opt/cni/bin')]);
}
