import pLimit from 'p-limit';
import { deleteLink, findLink, getLink, type KernelLink, setLink } from '../../../linux/links.ts';
import type { Namespace } from '../../../linux/namespace.ts';
import { createVeth, type NewVeth, whenRunning } from '../../../linux/veth.ts';
import type { Health, LinkJob } from '../../../model/driver.ts';
import { Fault, messageOf } from '../../../model/fault.ts';
import type { Log } from '../../../runtime/log.ts';
import { WorkQueue } from '../../../runtime/work-queue.ts';
import type { ClusterState } from './cluster-state.ts';
import { Datapath } from './datapath.ts';
import { type KeyPair, nodeKey } from './wireguard/keys.ts';
import type { OverlayStatus } from '../membership.ts';
import type { PeerTraffic } from './metrics.ts';
import { portMtu, segmentMtu, type Underlay } from './mtu.ts';
import { requireOwnId, type Segment, segmentOf } from './naming.ts';
import { poll } from '../../../runtime/poll.ts';
import { hasSession, type Peer, peersOf } from './wireguard/peers.ts';
import type { OverlayPorts, Port } from './ports.ts';
import { Reachability } from './wireguard/reachability.ts';
import { portProblem, listPorts } from './segments.ts';
import type { NodeSettings } from '../settings.ts';
import { findUnderlay } from './underlay.ts';
import type { TunnelOptions } from './wireguard/go-process.ts';

export interface MeshOptions extends TunnelOptions {
  readonly nodeName: string;
  readonly keyFile: string;
  readonly log: Log;
  readonly signal: AbortSignal;
  /** Called when the node gets its first overlay. The signal is aborted when it loses its last. */
  readonly watch: (signal: AbortSignal, onChange: () => void) => ClusterState;
  /** Undefined for a node with no overlay. Called after each pass, also with no change. */
  readonly publish: (status: OverlayStatus | undefined) => void;
}

interface Wish extends NodeSettings {
  readonly presharedKey: string | undefined;
  readonly underlay: Underlay;
}

interface Settled extends Wish {
  readonly key: KeyPair;
}

const PASS = 'pass';
const GATHER_MS = 20;
/** Handshakes, forwarding entries and the key file send no event. */
const RESYNC_MS = 5000;
/** A pass reads every peer, so a large mesh takes fewer. */
const RESYNC_MS_PER_PEER = 10;
const DIRECTORY_WITHIN_MS = 15_000;
/** How long the first ports of a segment wait for handshakes, so that their announcements are heard. */
const WARM_UP_MS = 2000;

/** Keeps the node on the overlays that it has ports on, peered with the nodes that share them. */
export class Mesh implements OverlayPorts {
  readonly #options: MeshOptions;
  readonly #datapath: Datapath;
  readonly #queue: WorkQueue;
  readonly #lane = pLimit(1);
  readonly #reachability = new Reachability();
  #watch: { readonly directory: ClusterState; readonly end: AbortController } | undefined;
  /** The last settings that were good. The mesh runs on with them while newer ones are not. */
  #settled: Settled | undefined;
  #peers: readonly Peer[] = [];
  /** When each segment's peers can be expected to have heard of it. */
  #joined = new Map<string, number>();
  #callers = 0;
  #due = false;

  constructor(options: MeshOptions) {
    const { log, signal } = options;
    this.#options = options;
    this.#datapath = new Datapath(options, () => this.wake());
    this.#queue = new WorkQueue({
      signal,
      longestRetryMs: RESYNC_MS,
      work: async () => {
        this.#due = false;
        await this.#lane(() => this.#pass());
        if (this.#datapath.inner && !this.#due)
          this.#queue.addAfter(PASS, RESYNC_MS + RESYNC_MS_PER_PEER * this.#peers.length);
      },
      onError: (_, error, failures) => {
        this.#due = false;
        if (failures === 2)
          log.warn({ cause: messageOf(error) }, 'the overlay is not as it should be; will retry');
      },
    });
    signal.addEventListener('abort', () => this.#watch?.end.abort(), { once: true });
    this.wake();
  }

  /** Something that the mesh depends on may have changed. */
  wake(): void {
    if (!this.#due) this.#queue.addAfter(PASS, GATHER_MS);
    this.#due = true;
  }

  async plug(port: Port, peer: NewVeth['peer'], beforeUp?: LinkJob['beforeUp']): Promise<KernelLink> {
    const segment = segmentOf(port.overlay);
    const index = await this.#withDirectory(async (directory) => {
      const mtu = portMtu(this.#wish(directory).underlay, port.mtu);
      const { inner, bridge } = await this.#join(segment, directory, mtu);
      const made = createVeth(inner, { name: port.name, master: bridge.index, mtu, peer });
      setLink(inner, made.outer.index, { alias: segment.name });
      return made.peer.index;
    });
    await beforeUp?.(index);
    setLink(peer.namespace, index, { up: true });
    await this.#warmUp(segment);
    const { inner } = this.#datapath;
    if (inner) await whenRunning(inner, getLink(inner, port.name).index);
    return whenRunning(peer.namespace, index);
  }

  mtuOf({ mtu }: Port): Promise<number> {
    return this.#withDirectory(async (directory) => portMtu(this.#wish(directory).underlay, mtu));
  }

  repair(port: Port): Promise<void> {
    const { overlay, name, mtu } = port;
    return this.#withDirectory(async (directory) => {
      const { inner } = this.#datapath;
      if (!inner) throw new Fault('LinkNotFound', "the overlay's namespace is gone");
      setLink(inner, getLink(inner, name).index, { mtu, alias: segmentOf(overlay).name });
      await this.#pass();
      const health = await this.check(port);
      if (health.kind === 'healthy') return;
      // A pass goes on past bad settings, which are the likeliest cause.
      await this.#settle(directory);
      throw new Fault('LinkNotFound', health.why);
    });
  }

  async check({ overlay, name }: Port): Promise<Health> {
    const { inner, tunnel } = this.#datapath;
    const link = inner && findLink(inner, name);
    if (!link) return { kind: 'gone', why: 'its link is gone' };
    const why = portProblem(inner, link, overlay, tunnel.name);
    return why === undefined ? { kind: 'healthy' } : { kind: 'broken', why };
  }

  async unplug(name: string): Promise<void> {
    if (this.#datapath.inner) await deleteLink(this.#datapath.inner, name);
    await this.#lane(() => this.#prune());
    this.wake();
  }

  /** The peers that WireGuard has now, by the name of their node. */
  async traffic(): Promise<PeerTraffic[]> {
    const states = new Map((await this.#datapath.peerStates()).map((state) => [state.publicKey, state]));
    return this.#peers.flatMap(({ node, publicKey }) => {
      const state = states.get(publicKey);
      return state ? [{ ...state, node }] : [];
    });
  }

  #directory(): ClusterState {
    if (!this.#watch) {
      const end = new AbortController();
      this.#watch = { end, directory: this.#options.watch(end.signal, () => this.wake()) };
    }
    return this.#watch.directory;
  }

  async #withDirectory<T>(work: (directory: ClusterState) => Promise<T>): Promise<T> {
    this.#callers++;
    try {
      const directory = this.#directory();
      if (await poll(DIRECTORY_WITHIN_MS, () => directory.loaded || undefined)) {
        return await this.#lane(() => work(directory));
      }
      throw new Fault(
        'ApiUnavailable',
        "cannot read the overlay's peers and key from the API server; see the agent's log",
      );
    } finally {
      this.#callers--;
      this.wake();
    }
  }

  #wish(directory: ClusterState): Wish {
    const settings = directory.settings();
    const underlay = findUnderlay(this.#options.host, settings.addresses);
    return { ...settings, underlay, presharedKey: directory.presharedKey() };
  }

  async #join(
    segment: Segment,
    directory: ClusterState,
    mtu: number,
  ): Promise<{ inner: Namespace; bridge: KernelLink }> {
    const carrying = (): { inner: Namespace; bridge: KernelLink } | undefined => {
      const { inner, tunnel } = this.#datapath;
      if (!inner || !this.#joined.has(segment.name) || !findLink(inner, tunnel.name)?.up) return undefined;
      const bridge = findLink(inner, segment.bridge);
      return bridge && (findLink(inner, segment.vxlan)?.mtu ?? 0) >= mtu ? { inner, bridge } : undefined;
    };
    const ready = carrying();
    if (ready) return ready;
    const others = directory.members().flatMap(({ networks }) => networks);
    requireOwnId(segment, [...others, ...this.#segments().map(({ name }) => name)]);
    await this.#settle(directory);
    await this.#pass(segment);
    const made = carrying();
    if (!made) throw new Fault('LinkNotFound', "the overlay's links changed while they were being made");
    return made;
  }

  async #warmUp({ name }: Segment): Promise<void> {
    const left = (this.#joined.get(name) ?? 0) - performance.now();
    if (left <= 0) return;
    const sharing = new Set(
      this.#peers.flatMap(({ node, networks }) => (networks.includes(name) ? [node] : [])),
    );
    await poll(left, async () => {
      const states = await this.traffic();
      return states.every((state) => !sharing.has(state.node) || hasSession(state, Date.now())) || undefined;
    });
  }

  #segments(joining?: Segment): Segment[] {
    const { inner } = this.#datapath;
    const names = (inner ? listPorts(inner) : []).map(({ alias }) => alias);
    return [...new Set(joining ? [...names, joining.name] : names)].toSorted().map(segmentOf);
  }

  /** Takes down the segments that have no port, and with the last one all else. Gives those that stay. */
  async #prune(joining?: Segment): Promise<Segment[]> {
    this.#options.signal.throwIfAborted();
    const segments = this.#segments(joining);
    for (const name of this.#joined.keys())
      if (!segments.some((each) => each.name === name)) this.#joined.delete(name);
    if (segments.length > 0 || this.#callers > 0) {
      await this.#datapath.keepSegments(segments);
      return segments;
    }
    this.#watch?.end.abort();
    [this.#watch, this.#settled, this.#peers] = [undefined, undefined, []];
    this.#reachability.observe([], [], Date.now());
    this.#options.publish(undefined);
    await this.#datapath.remove();
    return segments;
  }

  async #settle(directory: ClusterState): Promise<void> {
    const { keyFile, nodeName } = this.#options;
    const wish = this.#wish(directory);
    await this.#datapath.requireUsable(wish.port);
    this.#settled = {
      ...wish,
      key: await nodeKey(keyFile, { node: nodeName, generation: wish.keyGeneration }),
    };
  }

  async #pass(joining?: Segment): Promise<void> {
    const segments = await this.#prune(joining);
    // Until the directory is loaded, the peers that an earlier agent left are the best that is known.
    if (segments.length === 0 || !this.#directory().loaded) return;
    const directory = this.#directory();
    const error = await this.#settle(directory).then(() => undefined, messageOf);
    const networks = segments.map(({ name }) => name);
    try {
      if (this.#settled) return await this.#apply(this.#settled, segments, error);
      this.#peers = peersOf({ node: this.#options.nodeName, publicKey: '', networks }, directory.members());
      await this.#datapath.keepPeers(this.#peers);
      this.#complain(networks, error);
    } catch (failure) {
      if (!joining && !this.#options.signal.aborted) this.#complain(networks, messageOf(failure));
      throw failure;
    }
  }

  async #apply(settled: Settled, segments: readonly Segment[], error: string | undefined): Promise<void> {
    const { key, endpoint, underlay } = settled;
    const self = { publicKey: key.publicKey, endpoint, networks: segments.map(({ name }) => name) };
    const peers = peersOf({ ...self, node: this.#options.nodeName }, this.#directory().members());
    const { implementation, states } = await this.#datapath.apply({ ...settled, segments, peers });
    this.#peers = peers;
    for (const name of self.networks)
      if (!this.#joined.has(name)) this.#joined.set(name, performance.now() + WARM_UP_MS);
    const unreachable = this.#reachability.observe(peers, states, Date.now());
    this.#options.publish({ ...self, implementation, mtu: segmentMtu(underlay), ...unreachable, error });
  }

  /** The key and the endpoint stay as they were published, perhaps by an earlier agent: peers still go by them. */
  #complain(networks: string[], error: string | undefined): void {
    const self = this.#directory()
      .members()
      .find(({ node }) => node === this.#options.nodeName);
    this.#options.publish({ publicKey: self?.publicKey, endpoint: self?.endpoint, networks, error });
  }
}
