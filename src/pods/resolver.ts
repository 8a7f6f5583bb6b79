import { describeDevice } from '../cni/device-files.ts';
import type { Wanted } from '../engine/parts.ts';
import { describeProblem } from '../engine/site.ts';
import { kubeletUid, type Pod } from '../kube/core.ts';
import type { Informer } from '../kube/informer.ts';
import type { Grants, PodDevices } from '../kubelet/pod-resources.ts';
import type { Settings } from '../kinds/patchbay-config.ts';
import { type AttachmentSpec, type Network, type PodRef, type Sandbox } from '../model/attachment.ts';
import { asFault, Fault } from '../model/fault.ts';
import { nameInterfaces } from '../model/interface-names.ts';
import { type Entry, plan } from '../model/plan.ts';
import type { SandboxRecord } from '../model/record.ts';
import { PodSettings } from './settings.ts';
import type { Networks } from './networks.ts';
import { primaryWish, secondaryWishes, type Wish } from './wishes.ts';

export interface ResolverParts {
  readonly pods: Informer<Pod>;
  readonly networks: Networks;
  readonly settings: Settings;
  readonly podDevices: PodDevices;
}

/** Resolves what a Pod asks for into networks and devices. */
export class Resolver {
  readonly #parts: ResolverParts;
  /** A Pod's devices never change, so the kubelet is asked once. */
  readonly #grants = new WeakMap<PodRef, Grants>();

  constructor(parts: ResolverParts) {
    this.#parts = parts;
  }

  /** The Pod of this very UID, never a later one of its name. */
  podOf(ref: PodRef): Pod | undefined {
    const pod = this.#parts.pods.get(ref);
    return pod && (ref.uid === '' || kubeletUid(pod) === ref.uid) ? pod : undefined;
  }

  /** For a running sandbox, from the watches alone. */
  async wanted({ origin, sandbox }: Readonly<SandboxRecord>): Promise<Wanted | undefined> {
    const { networks, settings } = this.#parts;
    const pod = origin === 'delegate' ? undefined : this.podOf(sandbox.pod);
    if (!pod || !networks.loaded || !settings.loaded) return undefined;
    try {
      const { wishes, warnings } = secondaryWishes(pod, settings.read(PodSettings), sandbox.defaultNetworks);
      const entries = wishes.map((wish) => this.#entry(sandbox.pod, wish, networks.cached(wish.selection)));
      return { entries: await Promise.all(entries), warnings };
    } catch (error) {
      return { entries: asFault(error), warnings: [] };
    }
  }

  /** For a Pod's start, where any problem is fatal. `primary` is set where an annotation replaces the node's. */
  async atStart(
    pod: Pod,
    { pod: ref, defaultNetworks }: Sandbox,
    primaryInterface: string,
  ): Promise<{ primary?: AttachmentSpec; secondary: AttachmentSpec[] }> {
    const { networks, settings } = this.#parts;
    const read = settings.read(PodSettings);
    const replacement = primaryWish(pod, read);
    const first = replacement
      ? [{ ...replacement, selection: { ...replacement.selection, interface: primaryInterface } }]
      : [];
    const resolve = async (wish: Wish): Promise<Entry> =>
      this.#entry(ref, wish, wish.refusal ?? (await networks.fetch(wish.selection)));
    const entries = await Promise.all(
      [...first, ...secondaryWishes(pod, read, defaultNetworks).wishes].map(resolve),
    );

    // Names follow the position among the secondary networks alone.
    const names = [
      ...first.map(() => primaryInterface),
      ...nameInterfaces(
        entries.slice(first.length).map(({ selection }) => selection),
        [],
      ),
    ];
    const { changes, problems } = plan(entries, [], { order: names });
    const [problem] = problems;
    if (problem) throw new Fault(problem.fault.reason, describeProblem(problem));
    const specs = changes.flatMap(({ arriving }) => arriving);
    return { primary: replacement && specs[0], secondary: specs.slice(first.length) };
  }

  async #entry(pod: PodRef, { selection, refusal }: Wish, network: Network | Fault): Promise<Entry> {
    if (refusal || network instanceof Fault) return { selection, network: refusal ?? network };
    const { resourceName } = network;
    if (resourceName === undefined) return { selection, network };
    try {
      const grants = this.#grants.get(pod) ?? (await this.#parts.podDevices(pod));
      if (grants.has(resourceName)) this.#grants.set(pod, grants);
      const described = (grants.get(resourceName) ?? []).map(async (id) => ({
        id,
        info: await describeDevice(resourceName, id),
      }));
      return { selection, network, devices: await Promise.all(described) };
    } catch (error) {
      return { selection, network: asFault(error) };
    }
  }
}
