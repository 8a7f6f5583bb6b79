import { join } from 'node:path';
import { watchLinks } from '../../../linux/link-events.ts';
import { createNamedNamespace, keepNamed, removeNamedNamespace } from '../../../linux/named-namespace.ts';
import { Namespace } from '../../../linux/namespace.ts';
import { readSysctl } from '../../../linux/sysctl.ts';
import { isUdpPortFree } from '../../../linux/udp-port.ts';
import { isSamePrivateKey, type PeerState, type WireGuardDevice } from '../../../linux/wireguard/device.ts';
import { Fault } from '../../../model/fault.ts';
import type { KeyPair } from './wireguard/keys.ts';
import type { Member } from '../membership.ts';
import { tunnelMtu, type Underlay, VXLAN_OVERHEAD } from './mtu.ts';
import { NAMESPACE_FILE, type Segment } from './naming.ts';
import { type Peer, peerChanges, removals } from './wireguard/peers.ts';
import { HandshakeRetry } from './wireguard/handshake-retry.ts';
import { FloodLists } from './flood-lists.ts';
import { ensureSegment, listPorts, removeSegmentsExcept, seal } from './segments.ts';
import { type OpenTunnel, Tunnel } from './wireguard/tunnel.ts';
import type { TunnelOptions } from './wireguard/go-process.ts';

/** All that the node's end of the mesh is made from. */
export interface DatapathConfig {
  readonly key: KeyPair;
  readonly presharedKey: string | undefined;
  readonly port: number;
  readonly underlay: Underlay;
  readonly segments: readonly Segment[];
  readonly peers: readonly Peer[];
}

/**
 * The overlay's namespace and all in it. It is mounted on the host, so packets flow with no agent.
 * Calls that change it must not overlap.
 */
export class Datapath {
  readonly tunnel: Tunnel;
  readonly #place: TunnelOptions;
  readonly #path: string;
  readonly #signal: AbortSignal;
  readonly #onChange: () => void;
  readonly #handshakeRetry: HandshakeRetry;
  #floodLists = new FloodLists();
  #open: { readonly inner: Namespace; readonly watch: AbortController } | undefined;
  /** What WireGuard was last given. */
  #applied: Pick<DatapathConfig, 'peers' | 'port'> | undefined;

  /** `onChange` is called when there may be something to apply, as after a change to a link in the namespace. */
  constructor(place: TunnelOptions & { nodeName: string; signal: AbortSignal }, onChange: () => void) {
    this.tunnel = new Tunnel(place, place.nodeName);
    this.#place = place;
    this.#path = join(place.runDir, NAMESPACE_FILE);
    this.#signal = place.signal;
    this.#onChange = onChange;
    this.#handshakeRetry = new HandshakeRetry(onChange);
    const left = Namespace.open(this.#path);
    if (left) this.#hold(left);
    place.signal.addEventListener('abort', () => this.#release(), { once: true });
  }

  /** Undefined on a node with no overlay. */
  get inner(): Namespace | undefined {
    return this.#open?.inner;
  }

  async peerStates(): Promise<readonly PeerState[]> {
    return (await (await this.#findTunnel())?.device.read())?.peers ?? [];
  }

  /** Throws a Fault where WireGuard could not have this port. Changes nothing. */
  async requireUsable(port: number): Promise<void> {
    const { host } = this.#place;
    if (readSysctl(host, 'ipv6/conf/default/disable_ipv6') === undefined) {
      const advice = 'it may be off on every link, but the node must not boot with ipv6.disable=1';
      throw new Fault(
        'KernelRefused',
        `the overlay uses IPv6 inside its tunnel, and this kernel has none; ${advice}`,
      );
    }
    if (isUdpPortFree(host, port)) return;
    const tunnel = await this.#findTunnel();
    if (tunnel && (this.#applied ?? (await tunnel.device.read())).port === port) return;
    throw new Fault(
      'PortInUse',
      `UDP port ${port} is in use on this node; free it, or set another as overlay.port in the PatchbayConfig`,
    );
  }

  /** Applies only what differs, so that sessions and learned MACs stay. */
  async apply(
    config: DatapathConfig,
  ): Promise<Pick<OpenTunnel, 'implementation'> & { states: readonly PeerState[] }> {
    const { segments, peers } = config;
    this.#signal.throwIfAborted();
    const inner = this.inner ?? this.#hold(createNamedNamespace(this.#path));
    keepNamed(inner);
    seal(inner);
    // Ports that were made before the underlay shrank go on working, in fragments.
    const needed = listPorts(inner).map((each) => each.mtu + VXLAN_OVERHEAD);
    const mtu = Math.max(tunnelMtu(config.underlay), ...needed);
    const { device, implementation } = await this.tunnel.ensure(inner, mtu, this.#applied?.port);
    const ports = listPorts(inner);
    for (const segment of segments) ensureSegment(inner, segment, ports, mtu - VXLAN_OVERHEAD);
    this.#floodLists.set(inner, segments, peers);
    return { implementation, states: await this.#configure(device, config) };
  }

  /** Takes away the segments that are not named, and needs no settings for it. */
  async keepSegments(segments: readonly Segment[]): Promise<void> {
    if (this.inner) await removeSegmentsExcept(this.inner, segments);
  }

  /** Takes access from all but these members, and needs no keys for it. */
  async keepPeers(members: readonly Member[]): Promise<void> {
    const device = (await this.#findTunnel())?.device;
    await device?.apply({ peers: removals(members, (await device.read()).peers) });
  }

  async remove(): Promise<void> {
    if (this.inner) await this.tunnel.remove(this.inner);
    removeNamedNamespace(this.#path);
    this.#release();
  }

  /** Gives the peers as they were before. */
  async #configure(device: WireGuardDevice, config: DatapathConfig): Promise<readonly PeerState[]> {
    const { key, port, presharedKey, peers: wanted } = config;
    const { peers: actual, ...state } = await device.read();
    const former = this.#applied?.peers ?? [];
    const recreate = this.#handshakeRetry.take(actual, Date.now());
    const change = {
      privateKey: isSamePrivateKey(key.privateKey, state.privateKey) ? undefined : key.privateKey,
      port: port === state.port ? undefined : port,
      peers: peerChanges({ wanted, former, actual, recreate, presharedKey, now: Date.now() }),
    };
    if (change.privateKey || change.port || change.peers.length > 0) await device.apply(change);
    const known = new Set(actual.map(({ publicKey }) => publicKey));
    const added = wanted.flatMap(({ publicKey, endpoint }) =>
      endpoint && !known.has(publicKey) ? [publicKey] : [],
    );
    this.#handshakeRetry.added(added, Date.now());
    this.#applied = { peers: wanted, port };
    return actual;
  }

  async #findTunnel(): Promise<OpenTunnel | undefined> {
    return this.inner && this.tunnel.find(this.inner);
  }

  #hold(inner: Namespace): Namespace {
    this.#open = { inner, watch: new AbortController() };
    watchLinks(inner, this.#open.watch.signal, ({ kind }) => {
      if (kind !== 'peer-deleted') this.#onChange();
    });
    return inner;
  }

  #release(): void {
    this.#open?.watch.abort();
    this.#open?.inner.close();
    this.#open = undefined;
    this.#applied = undefined;
    this.#floodLists = new FloodLists();
  }
}
