import { setTimeout as sleep } from 'node:timers/promises';
import { addAddress } from '../../../../linux/addresses.ts';
import { attribute } from '../../../../linux/codec.ts';
import type { Host } from '../../../../linux/host.ts';
import {
  createLink,
  deleteLink,
  findLink,
  getLink,
  IFLA,
  type KernelLink,
  moveLink,
  setLink,
} from '../../../../linux/links.ts';
import type { Namespace } from '../../../../linux/namespace.ts';
import { setSysctl } from '../../../../linux/sysctl.ts';
import { isUdpPortFree } from '../../../../linux/udp-port.ts';
import { KernelWireGuard } from '../../../../linux/wireguard/kernel.ts';
import type { WireGuardDevice } from '../../../../linux/wireguard/device.ts';
import { Fault, hasCode } from '../../../../model/fault.ts';
import { TUNNEL_PREFIX_LENGTH, tunnelAddressOf, tunnelNameOf } from '../naming.ts';
import { poll } from '../../../../runtime/poll.ts';
import { type TunnelOptions, WireGuardGo } from './go-process.ts';

export interface OpenTunnel {
  readonly implementation: 'kernel' | 'wireguard-go';
  readonly link: KernelLink;
  readonly device: WireGuardDevice;
}

/**
 * wireguard-go pads packets up to the MTU that it last read, and can read it only in the host's namespace. It gives
 * no sign of having done so. If it misses this wait, full-size packets cross the underlay in two fragments.
 */
const MTU_READ_MS = 250;
/** A broadcast is queued once for each peer. In a large mesh, a few would overflow a tun link's usual 500. */
const QUEUE_LENGTH = 10_000;
const UP_WITHIN_MS = 10_000;

/**
 * The node's WireGuard link. It is made in the host's namespace, where its UDP socket stays, and lives in the
 * overlay's, so that all that leaves that namespace is encrypted.
 */
export class Tunnel {
  readonly name: string;
  readonly #address: string;
  readonly #host: Host;
  readonly #process: WireGuardGo;

  constructor(place: TunnelOptions, nodeName: string) {
    this.name = tunnelNameOf(nodeName, place.runDir);
    this.#address = tunnelAddressOf(nodeName);
    this.#host = place.host;
    this.#process = new WireGuardGo(place, this.name);
  }

  /** The one that is there, which an earlier agent may have made. */
  async find(inner: Namespace): Promise<OpenTunnel | undefined> {
    const link = findLink(inner, this.name);
    if (link?.kind === 'wireguard') {
      return { implementation: 'kernel', link, device: new KernelWireGuard(inner, link.index) };
    }
    const device = link && (await this.#process.find());
    return device && { implementation: 'wireguard-go', link, device };
  }

  /** Makes or mends it. One that is in order is not touched. `port` is the one that it was last given, if known. */
  async ensure(inner: Namespace, mtu: number, port?: number): Promise<OpenTunnel> {
    const found = await this.find(inner);
    const tunnel =
      found && (await this.#isMendable(found, mtu, port)) ? found : await this.#create(inner, mtu);
    const { link, device, implementation } = tunnel;
    setSysctl(inner, `ipv6/conf/${this.name}/disable_ipv6`, '0');
    if (!link.up || link.mtu !== mtu) setLink(inner, link.index, { up: true, mtu });
    addAddress(inner, link.index, `${this.#address}/${TUNNEL_PREFIX_LENGTH}`);
    // wireguard-go binds a port of its own choice when it sees the link up, and reports no clash before that.
    if (!link.up && implementation === 'wireguard-go') {
      await poll(UP_WITHIN_MS, async () => (await device.read()).port || undefined);
    }
    return tunnel;
  }

  /** Resolves once the link is gone. */
  async remove(inner: Namespace): Promise<void> {
    await deleteLink(inner, this.name);
    await deleteLink(this.#host, this.name);
    await this.#process.stop();
  }

  /** wireguard-go learns no new MTU, and does not try again after it failed to bind its port. */
  async #isMendable(
    { implementation, link, device }: OpenTunnel,
    mtu: number,
    port?: number,
  ): Promise<boolean> {
    if (implementation === 'kernel') return true;
    return link.up && link.mtu === mtu && !isUdpPortFree(this.#host, port ?? (await device.read()).port);
  }

  async #create(inner: Namespace, mtu: number): Promise<OpenTunnel> {
    await this.remove(inner);
    try {
      createLink(this.#host, { kind: 'wireguard', name: this.name, mtu, into: inner });
    } catch (error) {
      if (!hasCode(error, 'EOPNOTSUPP')) throw error;
      await this.#process.start();
      const { index } = getLink(this.#host, this.name);
      setLink(this.#host, index, { mtu, attributes: [attribute.u32(IFLA.TXQLEN, QUEUE_LENGTH)] });
      await sleep(MTU_READ_MS);
      await moveLink(this.#host, index, inner);
    }
    const made = await this.find(inner);
    if (!made) throw new Fault('NoWireGuard', 'wireguard-go ended as soon as it had started');
    return made;
  }
}
