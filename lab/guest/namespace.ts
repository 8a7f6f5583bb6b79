import type { V1Pod } from '@kubernetes/client-node';
import { Namespace, type PodOptions } from '../cluster/namespace.ts';
import type { Guest } from './guest.ts';
import { type Devices, GuestPod } from './pod.ts';

export interface GuestPodOptions extends PodOptions {
  /** What the kubelet is to have given the Pod. */
  readonly devices?: Devices;
}

/** A Kubernetes namespace whose Pods run on the guest. */
export class GuestNamespace extends Namespace {
  readonly #guest: Guest;

  constructor(guest: Guest, name: string) {
    super(guest.cluster, name);
    this.#guest = guest;
  }

  /** The object and its devices, with no sandbox yet. */
  override async createPod(name: string, options: GuestPodOptions = {}): Promise<GuestPod> {
    await super.createPod(name, { node: this.#guest.name, ...options });
    const pod = await this.pod(name);
    if (options.devices) await pod.grant(options.devices);
    return pod;
  }

  /** Returns once the shim has answered ADD, and throws its error if it failed. */
  override async startPod(name: string, options?: GuestPodOptions): Promise<GuestPod> {
    return (await this.createPod(name, options)).start();
  }

  override async pod(name: string): Promise<GuestPod> {
    return new GuestPod(this.#guest, (await (await super.pod(name)).object()) ?? {});
  }

  override async pods(labelSelector = ''): Promise<GuestPod[]> {
    const objects = await this.#guest.cluster.api.list<V1Pod>('Pod', { namespace: this.name, labelSelector });
    return objects.map((object) => new GuestPod(this.#guest, object));
  }
}
