import type { V1Pod } from '@kubernetes/client-node';
import { Pod, type Sandbox } from '../cluster/pod.ts';
import { type ExecOptions, trustJson } from '../cluster/shell.ts';
import type { Command, Outcome } from '../process.ts';
import { callChain } from '../cni-chain.ts';
import type { Guest } from './guest.ts';
import { GRANTS } from './protocol.ts';

/** Device IDs by resource name. */
export type Devices = Readonly<Record<string, readonly string[]>>;

export interface CniResult {
  readonly interfaces?: readonly { name: string; mac?: string; sandbox?: string }[];
  readonly ips?: readonly { address: string; interface?: number }[];
}

/** A Pod on the guest, whose runtime and kubelet the test plays. Its commands run in its network namespace. */
export class GuestPod extends Pod {
  readonly #guest: Guest;

  constructor(guest: Guest, object: V1Pod) {
    super(guest.cluster, object);
    this.#guest = guest;
  }

  override sandbox(): Sandbox & { netns: string } {
    return { id: this.uid.replaceAll('-', ''), netns: `/run/netns/${this.uid}` };
  }

  override entrance(): Command {
    return [...this.#guest.entrance(), 'nsenter', `--net=${this.sandbox().netns}`];
  }

  override attempt(command: Command, options?: ExecOptions): Promise<Outcome> {
    return this.#guest.attempt(['nsenter', `--net=${this.sandbox().netns}`, ...command], options);
  }

  /** Has the kubelet's stand-in list these devices for the Pod. */
  async grant(devices: Devices): Promise<void> {
    const granted = Object.entries(devices).map(([resourceName, deviceIds]) => ({ resourceName, deviceIds }));
    const entry = { namespace: this.namespace, name: this.name, containers: [{ devices: granted }] };
    await this.#guest.writeFile(`${GRANTS}/${this.uid}.json`, JSON.stringify(entry));
  }

  /** Calls the node's config list, or with `config` that plugin, as a runtime does. Throws the plugin's error. */
  async cni(verb: 'ADD' | 'DEL' | 'CHECK', config?: object, name = 'eth0'): Promise<CniResult> {
    const { id, netns } = this.sandbox();
    const pod = `K8S_POD_NAMESPACE=${this.namespace};K8S_POD_NAME=${this.name};K8S_POD_UID=${this.uid}`;
    const env = {
      CNI_COMMAND: verb,
      CNI_CONTAINERID: id,
      CNI_NETNS: netns,
      CNI_IFNAME: name,
      CNI_PATH: '/opt/cni/bin',
      CNI_ARGS: `IgnoreUnknown=1;${pod};K8S_POD_INFRA_CONTAINER_ID=${id}`,
    };
    if (!config && verb !== 'CHECK') {
      const { code, stdout } = await callChain(this.#guest, await this.#guest.configList(), verb, { env });
      if (code !== 0) throw new Error(stdout);
      return trustJson<CniResult>(stdout.trim() || '{}');
    }
    const stdin = JSON.stringify(config ?? { cniVersion: '1.0.0', type: 'patchbay' });
    const plugin = `/opt/cni/bin/${trustJson<{ type: string }>(stdin).type}`;
    return trustJson<CniResult>((await this.#guest.exec([plugin], { env, stdin })).trim() || '{}');
  }

  async createNetns(): Promise<void> {
    await this.#guest.exec(['ip', 'netns', 'add', this.uid]);
  }

  /** Deletes the network namespace with no DEL, as after a crash of the runtime. */
  async deleteNetns(): Promise<void> {
    await this.#guest.sh(`[ ! -e ${this.sandbox().netns} ] || ip netns delete ${this.uid}`);
  }

  /** Makes the sandbox and calls ADD. If that fails, it cleans up as a runtime does, and throws the error. */
  async start(): Promise<this> {
    await this.createNetns();
    try {
      await this.cni('ADD');
    } catch (error) {
      await this.stop();
      throw error;
    }
    const status = { status: { phase: 'Running' } };
    await this.#guest.cluster.api.patch('Pod', this.key, status, { subresource: 'status' });
    return this;
  }

  /** DEL, then the network namespace goes. The object stays. */
  async stop(): Promise<void> {
    await this.cni('DEL');
    await this.deleteNetns();
  }

  override async delete(): Promise<void> {
    await this.stop();
    await this.#guest.exec(['rm', '-f', `${GRANTS}/${this.uid}.json`]);
    await this.forceDelete();
  }
}
