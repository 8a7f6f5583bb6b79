// A node as CRI-O would run its networking: the real ocicni makes each CNI call. The rest is played here, which is
// the kubelet's status updates and the three CRI calls that the agent makes.
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import type { Cluster } from '../../lab/cluster/cluster.ts';
import type { Namespace } from '../../lab/cluster/namespace.ts';
import type { Networks, Pod } from '../../lab/cluster/pod.ts';
import type { Worker } from '../../lab/cluster/worker.ts';
import { NetnsShell } from './netns-shell.ts';
import { removeNode } from './remove-node.ts';

/** The program built from ocicni-driver/main.go. */
export const OCICNI_DRIVER = process.env['PATCHBAY_OCICNI_DRIVER'];

/** The worker's own kubelet must not start the Pods, so they are bound to a Node of another name. */
const NODE = 'crio';
const SOCKET = '/run/crio/crio.sock';
const DRIVER = '/run/crio/ocicni-driver';

const { root } = protobuf.parse(`syntax = "proto3";
  message Request { string id = 1; }
  message Version { string name = 2; }
  message ListPodSandbox { repeated Sandbox items = 1; }
  message Sandbox { string id = 1; Metadata metadata = 2; }
  message Metadata { string uid = 2; }
  message PodSandboxStatus { map<string, string> info = 2; }`);

export class CrioSandbox extends NetnsShell {
  readonly id: string;
  readonly pod: Pod;
  readonly #annotations: object | undefined;

  constructor(worker: Worker, pod: Pod, annotations: object | undefined) {
    const id = randomBytes(32).toString('hex');
    super(worker, `/var/run/netns/${id}`);
    this.id = id;
    this.pod = pod;
    this.#annotations = annotations;
  }

  /** As the driver reads it. */
  toJSON(): object {
    const { namespace, name, uid } = this.pod;
    return { id: this.id, netns: this.netns, namespace, name, uid, annotations: this.#annotations };
  }
}

export class CrioNode {
  readonly worker: Worker;
  readonly #cluster: Cluster;
  readonly #server = new grpc.Server();
  readonly #sandboxes = new Set<CrioSandbox>();

  constructor(cluster: Cluster, worker: Worker) {
    this.#cluster = cluster;
    this.worker = worker;
  }

  async open(driver: string): Promise<void> {
    this.worker.writeFile(DRIVER, readFileSync(driver), 0o755);
    await this.#cluster.api.apply({ kind: 'Node', metadata: { name: NODE } });
    this.#answer('Version', () => ({ name: 'cri-o' }));
    this.#answer('ListPodSandbox', () => ({
      items: [...this.#sandboxes].map(({ id, pod }) => ({ id, metadata: { uid: pod.uid } })),
    }));
    this.#answer('PodSandboxStatus', ({ id }) => {
      const path = [...this.#sandboxes].find((sandbox) => sandbox.id === id)?.netns;
      const runtimeSpec = { linux: { namespaces: [{ type: 'network', path }] } };
      return { info: { info: JSON.stringify({ runtimeSpec }) } };
    });
    const bind = promisify(this.#server.bindAsync.bind(this.#server));
    await bind(`unix:${this.worker.path(SOCKET)}`, grpc.ServerCredentials.createInsecure());
  }

  async close(): Promise<void> {
    this.#server.forceShutdown();
    this.worker.remove('/run/crio');
    await removeNode(this.#cluster, NODE);
  }

  startAgent(program?: string): Promise<void> {
    return this.worker.agent.runAsProcess({
      program,
      args: ['--node-name', NODE, '--runtime-socket', SOCKET],
    });
  }

  async runPod(ns: Namespace, name: string, networks?: Networks): Promise<CrioSandbox> {
    const pod = await ns.createPod(name, { node: NODE, networks });
    const sandbox = new CrioSandbox(this.worker, pod, (await pod.object())?.metadata?.annotations);
    await this.worker.ip('netns', 'add', sandbox.id);
    const { ips } = JSON.parse(await this.#drive('run', [sandbox]));
    this.#sandboxes.add(sandbox);
    const status = { phase: 'Running', podIP: ips[0].address.split('/')[0] };
    await this.#cluster.api.patch('Pod', pod.key, { status }, { subresource: 'status' });
    return sandbox;
  }

  async stopPod(sandbox: CrioSandbox): Promise<void> {
    await this.#drive('stop', [sandbox]);
    await this.worker.ip('netns', 'delete', sandbox.id);
    this.#sandboxes.delete(sandbox);
    await sandbox.pod.forceDelete();
  }

  async stopAllPods(): Promise<void> {
    for (const sandbox of this.#sandboxes) await this.stopPod(sandbox);
  }

  /** The runtime loses a sandbox with no teardown. Its namespace and its Pod stay, so only GC can free what it has. */
  forget(sandbox: CrioSandbox): void {
    this.#sandboxes.delete(sandbox);
  }

  async restart(): Promise<void> {
    await this.#drive('start', [...this.#sandboxes]);
  }

  #drive(verb: string, sandboxes: readonly CrioSandbox[]): Promise<string> {
    return this.worker.exec([DRIVER, verb], { stdin: JSON.stringify(sandboxes) });
  }

  /** Each reply's message has the name of its method. */
  #answer(method: string, answer: (request: { id?: string }) => object): void {
    this.#server.register(
      `/runtime.v1.RuntimeService/${method}`,
      (call: { request: object }, reply: (error: null, value: object) => void) =>
        reply(null, answer(call.request)),
      (message: object) => Buffer.from(root.lookupType(method).encode(message).finish()),
      (bytes: Buffer) => root.lookupType('Request').decode(bytes),
      'unary',
    );
  }
}
