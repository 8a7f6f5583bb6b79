import type { Node } from '../../../kube/core.ts';
import type { Informer } from '../../../kube/informer.ts';
import type { KubeObject } from '../../../kube/resource.ts';
import type { Host } from '../../../linux/host.ts';
import { asFault, messageOf } from '../../../model/fault.ts';
import type { Log } from '../../../runtime/log.ts';
import { isOn, PAUSE_REPAIR_ANNOTATION } from '../../../model/names.ts';
import { same } from '../../../model/equality.ts';
import { WorkQueue } from '../../../runtime/work-queue.ts';
import { type Layout, layoutOf } from '../layout.ts';
import { type Problem, type Report, revisionOf } from '../report.ts';
import { problemOf, selects } from '../readiness.ts';
import type { Ipam, SystemNetwork } from '../system-network.ts';
import { watchLinksAndAddresses } from './kernel-events.ts';
import { type ProtectedAddress, requireNoProtectedAddress } from './overlap.ts';
import { Links, type Uplink } from './links.ts';
import { macOf } from './naming.ts';
import type { NodeAddresses, Overlay } from './deps.ts';
import { type NetworkRecord, Records } from './records.ts';

type Watched<T extends KubeObject> = Pick<Informer<T>, 'loaded' | 'get' | 'list' | 'onChange' | 'onListed'>;

export interface ReconcilerDeps {
  readonly nodeName: string;
  readonly folder: string;
  readonly host: Host;
  readonly nodes: Watched<Node>;
  readonly networks: Watched<SystemNetwork>;
  readonly addresses: NodeAddresses;
  readonly protectedAddresses: () => Promise<readonly ProtectedAddress[]>;
  readonly overlay: () => Promise<Overlay>;
  /** Undefined on a node with no system network. Called after each pass, also with no change. */
  readonly publish: (reports: readonly Report[] | undefined) => void;
  /** Called when the place where Pods join a network changes. */
  readonly onUplinkChanged: () => void;
  readonly log: Log;
  readonly signal: AbortSignal;
}

/** No network's name has a space. */
const SWEEP = ' sweep';
const RESYNC_MS = 30_000;
const GATHER_MS = 20;
/** A failing pass may itself cause link events. */
const GATHER_WHILE_FAILING_MS = 500;

function samePlace(a: NetworkRecord | undefined, b: NetworkRecord | undefined): boolean {
  return a?.address === b?.address && same(a?.layout, b?.layout);
}

/** Keeps the node's interfaces as the SystemNetworks want them or, while those cannot be read, as recorded. */
export class NodeReconciler {
  readonly #deps: ReconcilerDeps;
  readonly #records: Records;
  readonly #links: Links;
  readonly #queue: WorkQueue;
  readonly #reports = new Map<string, Report>();
  /** Claims that this agent has confirmed. They are `settled` once no older one is left to release. */
  readonly #claims = new Map<string, { ipam: Ipam; address: string; settled: boolean }>();
  /** By network: the links that it stood on after its last pass, and where Pods joined it. */
  readonly #seen = new Map<string, { indexes: number[]; uplink: Uplink | undefined }>();
  readonly #gathering = new Set<string>();
  #watching = false;

  constructor(deps: ReconcilerDeps) {
    const { host, folder, log, signal, nodes, networks, addresses } = deps;
    this.#deps = deps;
    this.#records = new Records(folder, log);
    this.#links = new Links(host, this.#records, deps.overlay);
    this.#queue = new WorkQueue({
      signal,
      longestRetryMs: 10_000,
      work: (key) => (key === SWEEP ? this.#sweep() : this.#pass(key)),
      onError: (network, error) => log.debug({ network, cause: messageOf(error) }, 'will try again'),
    });
    for (const name of this.#records.names()) this.#report(name, undefined);
    this.#wakeAll();
    networks.onChange((before, after) => {
      const gist = (one?: SystemNetwork): unknown => [
        one?.metadata.generation,
        one?.status?.kubeVirtNamespace,
      ];
      if (!same(gist(before), gist(after))) this.#wakeAll();
    });
    nodes.onChange(() => this.#wakeAll());
    for (const watched of [nodes, networks]) watched.onListed(() => this.#queue.add(SWEEP));
    addresses.onClaimLost(() => {
      this.#claims.clear();
      this.#wakeAll();
    });
  }

  /** Whether the node is meant to have an interface on the network. */
  has(network: string): boolean {
    return this.#records.get(network) !== undefined;
  }

  /** Undefined where the node has no interface on the network. */
  uplink(network: string): Uplink | undefined {
    return this.#links.uplink(network);
  }

  problem(network: string): Problem | undefined {
    return this.#reports.get(network)?.problem;
  }

  kubeVirtNamespace(name: string): string | undefined {
    const { networks } = this.#deps;
    return (networks.loaded ? networks.get({ name })?.status : this.#records.get(name))?.kubeVirtNamespace;
  }

  #wakeAll(): void {
    const listed = this.#deps.networks.list().map(({ metadata }) => metadata.name);
    for (const name of [...listed, ...this.#reports.keys()]) {
      if (this.#reports.has(name) || this.#wish(name) !== 'none') this.#queue.add(name);
    }
  }

  /** Finds the links and claims of networks whose record was lost. */
  async #sweep(): Promise<void> {
    this.#wakeAll();
    const { nodes, networks, addresses } = this.#deps;
    if (!nodes.loaded || !networks.loaded) return;
    for (const name of [...this.#links.networks(), ...(await addresses.networks())]) this.#queue.add(name);
    this.#publish();
  }

  #wish(name: string): SystemNetwork | 'none' | 'unknown' {
    const { nodes, networks, nodeName } = this.#deps;
    if (!nodes.loaded || !networks.loaded) return 'unknown';
    const [network, node] = [networks.get({ name }), nodes.get({ name: nodeName })];
    if (!network || !node) return 'none';
    const selected = selects(network, node);
    return selected === undefined ? 'unknown' : selected ? network : 'none';
  }

  async #pass(name: string): Promise<void> {
    const wish = this.#wish(name);
    if (wish === 'none') return this.#leave(name);
    if (wish === 'unknown' && !this.#records.get(name)) return;
    this.#watchKernel();
    const attempt = (work: Promise<void>): Promise<Problem | undefined> =>
      work.then(() => undefined, problemOf);
    let problem = await attempt(this.#repair(name));
    if (wish !== 'unknown') {
      const before = this.#records.get(name);
      const refusal = await attempt(this.#follow(wish));
      problem = refusal ?? (samePlace(before, this.#records.get(name)) ? problem : undefined);
    }
    await this.#links.checkTunnel(name);
    this.#report(name, problem, wish === 'unknown' ? undefined : revisionOf(wish.metadata));
    if (problem) throw new Error(problem.message);
    this.#queue.addAfter(name, RESYNC_MS);
  }

  async #repair(name: string): Promise<void> {
    const { nodes, nodeName } = this.#deps;
    const record = this.#records.get(name);
    const paused = isOn(nodes.get({ name: nodeName })?.metadata.annotations?.[PAUSE_REPAIR_ANNOTATION]);
    if (record && !paused) await this.#links.ensure(record);
  }

  /** Brings the record, and the interface with it, to the spec. After a failure both are as they were. */
  async #follow({ metadata, spec, status }: SystemNetwork): Promise<void> {
    const { nodeName, addresses } = this.#deps;
    const { name } = metadata;
    const layout = layoutOf(spec);
    const old = this.#records.get(name);
    if (!same(old?.layout, layout)) await this.#links.vet(name, layout);
    if (old?.layout.subnet !== layout.subnet)
      requireNoProtectedAddress(layout.subnet, await this.#deps.protectedAddresses());
    const claim = await this.#claim(name, layout, old);
    const next: NetworkRecord = {
      version: 1,
      name,
      revision: revisionOf(metadata),
      layout,
      address: claim.address,
      mac: old?.mac ?? macOf(nodeName, metadata.uid),
      kubeVirtNamespace: status?.kubeVirtNamespace,
      arpFiltered: old?.arpFiltered,
    };
    this.#records.write(next);
    if (!samePlace(old, next)) await this.#apply(next, old);
    if (!claim.settled) await addresses.release(name, claim.address);
    claim.settled = true;
  }

  async #claim(name: string, { ipam }: Layout, old: NetworkRecord | undefined) {
    const known = this.#claims.get(name);
    if (known && same(known.ipam, ipam)) return known;
    try {
      const claim = {
        ipam,
        address: await this.#deps.addresses.claim(name, ipam, old?.address),
        settled: false,
      };
      this.#claims.set(name, claim);
      return claim;
    } catch (error) {
      // The range is the same and has nothing for this node, so the old address is another's by now.
      if (asFault(error).reason === 'AddressUnavailable' && same(old?.layout.ipam, ipam))
        await this.#dismantle(name);
      throw error;
    }
  }

  async #apply(next: NetworkRecord, old: NetworkRecord | undefined): Promise<void> {
    try {
      await this.#links.ensure(next);
    } catch (error) {
      // With the layout unchanged, the old address is another's by now.
      if (old && !same(old.layout, next.layout)) {
        this.#records.write({ ...old, arpFiltered: this.#records.get(old.name)?.arpFiltered });
        await this.#links.ensure(old).catch(() => {});
      } else if (!old) await this.#dismantle(next.name);
      throw error;
    }
  }

  async #dismantle(name: string): Promise<void> {
    await this.#links.remove(name);
    this.#records.remove(name);
  }

  /** The record goes before the claim, so that no reboot brings back an address that was given away. */
  async #leave(name: string): Promise<void> {
    await this.#dismantle(name);
    for (const known of [this.#reports, this.#claims, this.#seen]) known.delete(name);
    this.#publish();
    this.#deps.onUplinkChanged();
    // Others on the same parent need the ARP filter that this one gave back.
    for (const other of this.#reports.keys()) this.#queue.add(other);
    await this.#deps.addresses.release(name);
  }

  #report(name: string, failure: Problem | undefined, revision?: string): void {
    const { log, onUplinkChanged } = this.#deps;
    const record = this.#records.get(name);
    let report: Report = { name, revision: revision ?? record?.revision ?? '', problem: failure };
    try {
      report = { ...report, up: record && this.#links.observe(record) };
    } catch (error) {
      report = { ...report, problem: failure ?? problemOf(error) };
    }
    const { up, problem } = report;
    if (!same(report, this.#reports.get(name))) {
      if (problem) log.warn({ network: name, cause: problem.message }, 'a system network is not ready');
      else log.info({ network: name, ...up }, 'a system network is ready');
    }
    this.#reports.set(name, report);
    this.#publish();
    const [before, uplink] = [this.#seen.get(name), this.uplink(name)];
    this.#seen.set(name, { uplink, indexes: this.#links.stack(name).map(({ index }) => index) });
    if (before && !same(before.uplink, uplink)) onUplinkChanged();
  }

  #publish(): void {
    const reports = [...this.#reports.values()].toSorted((a, b) => a.name.localeCompare(b.name));
    this.#deps.publish(reports.length > 0 ? reports : undefined);
  }

  #watchKernel(): void {
    if (this.#watching) return;
    watchLinksAndAddresses(this.#deps.host, this.#deps.signal, (index) => {
      for (const [name, { problem }] of this.#reports) {
        const concerned = problem || index === undefined || this.#seen.get(name)?.indexes.includes(index);
        if (!concerned || this.#gathering.has(name)) continue;
        this.#gathering.add(name);
        const wake = (): unknown => this.#gathering.delete(name) && this.#queue.add(name);
        setTimeout(wake, problem ? GATHER_WHILE_FAILING_MS : GATHER_MS).unref();
      }
    });
    this.#watching = true;
  }
}
