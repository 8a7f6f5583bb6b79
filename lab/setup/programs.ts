// The programs that the cluster is made of, each from the first source that has it.
import { createHash } from 'node:crypto';
import { mkdirSync, realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { attempt, findProgram, run } from '../process.ts';
import { cached } from './cache.ts';
import { condaProgram, ensureCondaPackages } from './conda.ts';
import { ensureDebianPackages, ensurePrograms } from './debian.ts';

const KUBERNETES = { minor: '1.34', release: 'v1.34.3' };
const NODE = { major: '24', release: 'v24.11.1' };

const KUBERNETES_PROGRAMS = [
  'kube-apiserver',
  'kube-controller-manager',
  'kube-scheduler',
  'kube-proxy',
  'kubelet',
  'kubectl',
] as const;
export type KubernetesProgram = (typeof KUBERNETES_PROGRAMS)[number];

/** By Go's and Debian's name: what Node.js, conda and GCC call each. */
export const ARCHITECTURES = {
  amd64: { node: 'x64', conda: 'linux-64', gnu: 'x86_64-linux-gnu' },
  arm64: { node: 'arm64', conda: 'linux-aarch64', gnu: 'aarch64-linux-gnu' },
} as const;
export type Architecture = keyof typeof ARCHITECTURES;
export const goArch: Architecture = process.arch === 'x64' ? 'amd64' : 'arm64';

async function download(url: string, sha256: string | undefined): Promise<Buffer> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  const content = Buffer.from(await response.arrayBuffer());
  if (createHash('sha256').update(content).digest('hex') !== sha256) {
    throw new Error(`${url} does not match its published checksum`);
  }
  return content;
}

const published = async (url: string) => (await (await fetch(url)).text()).trim();

async function kubernetesIsOnPath(): Promise<boolean> {
  if (!KUBERNETES_PROGRAMS.every(findProgram)) return false;
  const { stdout } = await attempt([findProgram('kube-apiserver') ?? '', '--version']);
  return stdout.includes(`v${KUBERNETES.minor}.`);
}

async function kubernetesFolder(): Promise<string> {
  if (condaProgram()) {
    const specs = ['server', 'node', 'client'].map((part) => `kubernetes-${part}=${KUBERNETES.minor}`);
    return join(await ensureCondaPackages('kubernetes', specs), 'bin');
  }
  return cached('kubernetes', KUBERNETES.release, async (folder) => {
    const base = `https://dl.k8s.io/release/${KUBERNETES.release}/bin/linux/${goArch}`;
    console.error(`Downloading into ${folder}: ${KUBERNETES_PROGRAMS.join(' ')} from ${base}`);
    mkdirSync(folder);
    for (const name of KUBERNETES_PROGRAMS) {
      const content = await download(`${base}/${name}`, await published(`${base}/${name}.sha256`));
      writeFileSync(join(folder, name), content, { mode: 0o755 });
    }
  });
}

/** The path of each Kubernetes program: from PATH, else conda-forge, else the project's own download. */
export async function ensureKubernetes(): Promise<Record<KubernetesProgram, string>> {
  const folder = (await kubernetesIsOnPath()) ? undefined : await kubernetesFolder();
  const path = (name: KubernetesProgram) =>
    realpathSync(folder ? join(folder, name) : (findProgram(name) ?? name));
  return {
    'kube-apiserver': path('kube-apiserver'),
    'kube-controller-manager': path('kube-controller-manager'),
    'kube-scheduler': path('kube-scheduler'),
    'kube-proxy': path('kube-proxy'),
    kubelet: path('kubelet'),
    kubectl: path('kubectl'),
  };
}

/** The path of the Node.js that the image runs. */
export async function ensureImageNode(architecture = goArch): Promise<string> {
  const { node, conda } = ARCHITECTURES[architecture];
  const home = `nodejs-${architecture}`;
  if (condaProgram())
    return join(await ensureCondaPackages(home, [`nodejs=${NODE.major}`], conda), 'bin/node');
  if (architecture === goArch && process.versions.node.startsWith(`${NODE.major}.`))
    return realpathSync(process.execPath);
  const prefix = await cached(home, NODE.release, async (folder) => {
    const base = `https://nodejs.org/dist/${NODE.release}`;
    const name = `node-${NODE.release}-linux-${node}.tar.gz`;
    console.error(`Downloading into ${folder}: ${base}/${name}`);
    const line = (await published(`${base}/SHASUMS256.txt`)).split('\n').find((sum) => sum.endsWith(name));
    const stdin = await download(`${base}/${name}`, line?.split(' ')[0]);
    mkdirSync(folder);
    await run(['tar', '-xzf', '-', '--strip-components=1', '--no-same-owner', '-C', folder], { stdin });
  });
  return join(prefix, 'bin/node');
}

/** The folder of the reference CNI plugins: conda-forge's, which are newer, else Debian's. */
export async function ensureCniPlugins(): Promise<string> {
  if (condaProgram()) return join(await ensureCondaPackages('cni-plugins', ['cni-plugins']), 'lib/cni');
  await ensureDebianPackages(['containernetworking-plugins']);
  return '/usr/lib/cni';
}

/** A C compiler and a static libc, for the shim. */
export async function ensureCompiler(): Promise<void> {
  if (!findProgram('cc')) return ensureDebianPackages(['gcc', 'libc6-dev']);
  const libc = await run(['cc', '-print-file-name=libc.a']);
  if (!libc.startsWith('/')) await ensureDebianPackages(['libc6-dev']);
}

/** The Debian package of each program that a lab or a test runs on this machine. */
const PACKAGE_OF = {
  busybox: 'busybox-static',
  conntrack: 'conntrack',
  containerd: 'containerd',
  dnsmasq: 'dnsmasq-base',
  etcd: 'etcd-server',
  ethtool: 'ethtool',
  ip: 'iproute2',
  iptables: 'iptables',
  mmdebstrap: 'mmdebstrap',
  nft: 'nftables',
  openssl: 'openssl',
  'ovs-vswitchd': 'openvswitch-switch',
  ping: 'iputils-ping',
  promtool: 'prometheus',
  runc: 'runc',
  tcpdump: 'tcpdump',
  wg: 'wireguard-tools',
  'wireguard-go': 'wireguard-go',
  xz: 'xz-utils',
};
export type Tool = keyof typeof PACKAGE_OF;

export const ensureTools = (...tools: Tool[]) =>
  ensurePrograms(Object.fromEntries(tools.map((tool) => [tool, PACKAGE_OF[tool]])));

/** In one run of apt, which is faster than one for each suite. */
export const ensureAllTools = () => ensurePrograms(PACKAGE_OF);

/** What tests read the kernel's state and send packets with. */
export const ensureNetworkTools = () => ensureTools('ip', 'ping', 'tcpdump', 'nft');

export const ensureControlPlanePrograms = () => ensureTools('etcd', 'openssl', 'ip');

export const ensureWorkerPrograms = () =>
  ensureTools('containerd', 'runc', 'busybox', 'conntrack', 'iptables');

export const ensureHelm = async () =>
  findProgram('helm') ?? join(await ensureCondaPackages('helm', ['kubernetes-helm']), 'bin/helm');
