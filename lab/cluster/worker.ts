import { existsSync, mkdirSync, readFileSync, readlinkSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Command, until } from '../process.ts';
import { Agent } from './agent.ts';
import { Api } from './api.ts';
import { createCgroups, removeCgroup } from './cgroups.ts';
import { childOf, Daemon, readIfThere } from './daemon.ts';
import { snapshotter } from './image-store.ts';
import { addressOf, inNetnsOf, type LabHandle } from './layout.ts';
import { connectWorker, disconnectWorker } from './network.ts';
import { Shell } from './shell.ts';
import { rootOf } from './worker-disk.ts';

const INIT = fileURLToPath(new URL('worker-init.sh', import.meta.url));

const cgroupsOf = (worker: string) =>
  readIfThere(join(rootOf(worker), 'lab/cgroups'))
    .split('\n')
    .filter(Boolean);

export async function removeCgroupsOf(worker: string): Promise<void> {
  await until(`the cgroups of ${worker} to empty`, () => {
    cgroupsOf(worker).forEach(removeCgroup);
    return true;
  });
}

/** A node with its own namespaces, root, containerd and kubelet. */
export class Worker extends Shell {
  readonly name: string;
  /** On `lan0`. */
  readonly address: string;
  /** The worker's /var/log, as this machine sees it. */
  readonly logs: string;
  /** The administrator's, as the worker sees it. */
  readonly kubeconfig = '/etc/kubernetes/admin.kubeconfig';
  readonly agent: Agent;
  readonly #handle: LabHandle;
  readonly #daemon: Daemon;

  constructor(name: string, handle: LabHandle) {
    super();
    this.name = name;
    this.address = addressOf(name);
    this.logs = join(handle.logs, name);
    this.#handle = handle;
    this.#daemon = new Daemon(name);
    this.agent = new Agent(this, new Api(handle.server));
  }

  /** The id on this machine of the worker's PID 1, while it has power. */
  get pid(): number | undefined {
    return childOf(this.#daemon.pid);
  }

  entrance(): Command {
    if (!this.pid) throw new Error(`${this.name} has no power`);
    const namespaces = ['--mount', '--uts', '--ipc', '--net', '--pid', '--cgroup'];
    return ['nsenter', '--target', String(this.pid), ...namespaces, '--root', '--wd'];
  }

  /** Where this machine sees the worker's `path`; without power, only its disk is there. */
  path(path: string): string {
    return this.pid ? `/proc/${this.pid}/root${path}` : join(rootOf(this.name), path);
  }

  exists(path: string): boolean {
    return existsSync(this.path(path));
  }

  readFile(path: string): string {
    return readFileSync(this.path(path), 'utf8');
  }

  /** Makes the folders above it too. */
  writeFile(path: string, content: string | Uint8Array, mode = 0o644): void {
    mkdirSync(dirname(this.path(path)), { recursive: true });
    writeFileSync(this.path(path), content, { mode });
  }

  remove(path: string): void {
    rmSync(this.path(path), { recursive: true, force: true });
  }

  /** Whether the process `pid` of this machine is in the worker's own PID namespace. */
  runs(pid: number): boolean {
    try {
      return readlinkSync(`/proc/${pid}/ns/pid`) === readlinkSync(`/proc/${this.pid}/ns/pid`);
    } catch {
      return false;
    }
  }

  /** `archive` is a path on this machine. */
  async importImage(archive: string): Promise<void> {
    const command = ['ctr', '-n', 'k8s.io', 'images', 'import', '--snapshotter', snapshotter(), '-'];
    await this.exec(command, { stdin: readFileSync(archive) });
  }

  /** Every process, link and mount is lost, and /run. Written files stay, synced or not, and so does the boot ID. */
  async powerCut(): Promise<void> {
    await this.#daemon.kill();
    await Promise.all([disconnectWorker(this.name), removeCgroupsOf(this.name)]);
  }

  /** Returns once containerd serves; the kubelet then brings the Pods back. Does nothing if it has power. */
  async powerOn(): Promise<void> {
    if (this.pid) return;
    mkdirSync(this.logs, { recursive: true });
    createCgroups(cgroupsOf(this.name));
    await connectWorker(this.name, this.#handle.workers);
    const log = join(this.logs, 'init.log');
    const unshare = ['unshare', '--mount', '--uts', '--ipc', '--pid', '--fork', '--kill-child'];
    this.#daemon.start(
      [...inNetnsOf(this.name), ...unshare, 'bash', INIT, rootOf(this.name), this.logs],
      log,
    );
    // Until the root is pivoted, the worker's paths are still this machine's.
    const serving = () => this.exists('/lab/shared') && this.exists('/run/containerd/containerd.sock');
    await until(`containerd on ${this.name} (see ${this.logs})`, () => !this.#daemon.pid || serving());
    if (!this.#daemon.pid) throw new Error(`${this.name} did not boot: ${readIfThere(log)}`);
  }
}
