// What virt-controller does with a VM's objects and launcher Pods. A test takes each step itself.
// From KubeVirt 1.8's pkg/network/pod/annotations, pkg/network/controllers and pkg/virt-controller/watch.
import { randomUUID } from 'node:crypto';
import type { AnyObject } from '../cluster/api.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { Namespace, PodOptions } from '../cluster/namespace.ts';
import type { Pod } from '../cluster/pod.ts';
import { until } from '../process.ts';
import { namesOf, NetnsShell } from './handler.ts';

const apiVersion = 'kubevirt.io/v1';
const KINDS = ['VirtualMachine', 'VirtualMachineInstance'];
const crdNameOf = (kind: string) => `${kind.toLowerCase()}s.kubevirt.io`;

/** With no schema. Returns what removes them again. */
export async function installVmKinds({ api }: Cluster): Promise<() => Promise<void>> {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const isGone = async (kind: string) => !(await api.get('CustomResourceDefinition', crdNameOf(kind)));
  for (const kind of KINDS) {
    const names = { kind, plural: `${kind.toLowerCase()}s` };
    const versions = [{ name: 'v1', served: true, storage: true, schema }];
    const spec = { group: 'kubevirt.io', scope: 'Namespaced', names, versions };
    await api.apply({ kind: 'CustomResourceDefinition', metadata: { name: crdNameOf(kind) }, spec });
  }
  for (const kind of KINDS) await until(`${kind} to be served`, () => api.list(kind));
  return async () => {
    for (const kind of KINDS) await api.delete('CustomResourceDefinition', crdNameOf(kind));
    for (const kind of KINDS) await until(`${kind} to go`, () => isGone(kind));
  };
}

/** A secondary interface. Each VM also has the Pod network, behind masquerade. */
export interface Nic {
  readonly name: string;
  readonly nad: string;
  readonly mac?: string;
  readonly sriov?: boolean;
  readonly absent?: boolean;
}

function specOf(nics: readonly Nic[]): object {
  const interfaces = nics.map(({ name, mac, sriov, absent }) => ({
    name,
    macAddress: mac,
    state: absent ? 'absent' : undefined,
    [sriov ? 'sriov' : 'bridge']: {},
  }));
  return {
    domain: { devices: { interfaces: [{ name: 'default', masquerade: {} }, ...interfaces] } },
    networks: [
      { name: 'default', pod: {} },
      ...nics.map(({ name, nad }) => ({ name, multus: { networkName: nad } })),
    ],
  };
}

function controlledBy({ kind, metadata }: AnyObject) {
  const { name = '', uid = '' } = metadata ?? {};
  return { apiVersion, kind: kind ?? '', name, uid, controller: true, blockOwnerDeletion: true };
}

export const netnsOf = (pod: Pod) => new NetnsShell(pod.worker.path(pod.sandbox().netns ?? ''));

export class VirtualMachine {
  readonly name: string;
  readonly #cluster: Cluster;
  readonly #ns: Namespace;
  #nics: readonly Nic[];
  #machine: AnyObject | undefined;
  #instance: AnyObject | undefined;
  /** The interfaces that the instance's status lists. */
  #inStatus: readonly string[] = [];

  constructor(cluster: Cluster, ns: Namespace, name: string, nics: readonly Nic[]) {
    this.#cluster = cluster;
    this.#ns = ns;
    this.name = name;
    this.#nics = nics;
  }

  get #key(): string {
    return `${this.#ns.name}/${this.name}`;
  }

  /** Without this, `start` makes an instance that has no VM. */
  async create(): Promise<this> {
    const spec = { template: { spec: specOf(this.#nics) } };
    this.#machine = await this.#ns.apply({
      apiVersion,
      kind: 'VirtualMachine',
      metadata: { name: this.name },
      spec,
    });
    return this;
  }

  /** Makes the instance. Returns the owner reference that its Pods get. */
  async instantiate(): Promise<ReturnType<typeof controlledBy>> {
    const metadata = { name: this.name, ownerReferences: this.#machine && [controlledBy(this.#machine)] };
    const object = { apiVersion, kind: 'VirtualMachineInstance', metadata, spec: specOf(this.#nics) };
    this.#instance = await this.#cluster.api.create<AnyObject>(object, this.#ns.name);
    this.#inStatus = [];
    return controlledBy(this.#instance);
  }

  /** `added` are keys that a webhook adds to each entry when the Pod is created. */
  async start(node: string, options: PodOptions = {}, added: object = {}): Promise<Pod> {
    await this.instantiate();
    const pod = await this.launch(node, options, added);
    await this.sync(pod);
    await this.runsOn(node);
    return pod;
  }

  /** A further launcher Pod is a migration's target. */
  launch(node: string, options: PodOptions = {}, added: object = {}): Promise<Pod> {
    const networks = this.#entries(this.#nics).map((entry) => ({ ...entry, ...added }));
    return this.#ns.startPod(`virt-launcher-${this.name}-${randomUUID().slice(0, 5)}`, {
      ...options,
      node,
      networks,
      labels: {
        'kubevirt.io': 'virt-launcher',
        'kubevirt.io/created-by': this.#instance?.metadata?.uid ?? '',
      },
      ownerReferences: this.#instance && [controlledBy(this.#instance)],
    });
  }

  async runsOn(nodeName: string): Promise<void> {
    await this.#cluster.api.patch('VirtualMachineInstance', this.#key, { status: { nodeName } });
  }

  /**
   * One pass over a running Pod. The annotation is rewritten before the status is filled, so the first pass takes the
   * Pod network for a hot-plug, and leaves out each SR-IOV interface.
   */
  async sync(pod: Pod): Promise<void> {
    const isListed = (name: string) => this.#inStatus.includes(name);
    const annotated = this.#nics.filter(({ name, sriov }) => !sriov || isListed(name));
    const isHotplug = !isListed('default') || annotated.some(({ name }) => !isListed(name));
    if (isHotplug || this.#nics.some(({ absent }) => absent)) {
      const entries = this.#entries(annotated);
      await pod.setNetworks(entries.length > 0 ? entries : '');
    }
    const attached = (await pod.networkStatus()).map((entry) => entry.interface);
    const plugged = this.#nics.filter(({ name }) => isListed(name) || attached.includes(namesOf(name).pod));
    this.#inStatus = ['default', ...plugged.map(({ name }) => name)];
  }

  /** An edit of the VM's interfaces, which also reaches its instance. */
  async setNics(nics: readonly Nic[]): Promise<void> {
    this.#nics = nics;
    this.#inStatus = this.#inStatus.filter(
      (name) => name === 'default' || nics.some((nic) => nic.name === name),
    );
    if (this.#machine) await this.create();
    if (this.#instance)
      await this.#cluster.api.patch('VirtualMachineInstance', this.#key, { spec: specOf(nics) });
  }

  async stop(): Promise<void> {
    await this.#cluster.api.delete('VirtualMachineInstance', this.#key);
    this.#instance = undefined;
  }

  async delete(): Promise<void> {
    if (this.#instance) await this.stop();
    await this.#cluster.api.delete('VirtualMachine', this.#key);
  }

  #entries(nics: readonly Nic[]): object[] {
    return nics
      .filter(({ absent }) => !absent)
      .map(({ name, nad, mac }) => ({
        name: nad,
        namespace: this.#ns.name,
        mac,
        interface: namesOf(name).pod,
      }));
  }
}
