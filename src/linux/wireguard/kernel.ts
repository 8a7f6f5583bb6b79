// The kernel's WireGuard, as <linux/wireguard.h> describes it.
import { formatCidr, ipFromBytes, ipToBytes } from '../../model/ip.ts';
import { ADDRESS_FAMILY, cidrOf } from '../addresses.ts';
import { attribute, type AttributeList, Attributes, NLM_F_DUMP } from '../codec.ts';
import { familyId, genericReply, genericRequest } from '../generic-netlink.ts';
import type { Namespace } from '../namespace.ts';
import {
  type DeviceChange,
  type DeviceState,
  formatEndpoint,
  keyFromBytes,
  NO_KEY,
  parseEndpoint,
  type PeerChange,
  type PeerState,
  type WireGuardDevice,
} from './device.ts';

const WG_CMD = { GET_DEVICE: 0, SET_DEVICE: 1 } as const;
const DEVICE = { IFINDEX: 1, PRIVATE_KEY: 3, LISTEN_PORT: 6, PEERS: 8 } as const;
const PEER = {
  PUBLIC_KEY: 1,
  PRESHARED_KEY: 2,
  FLAGS: 3,
  ENDPOINT: 4,
  KEEPALIVE: 5,
  LAST_HANDSHAKE: 6,
  RX_BYTES: 7,
  TX_BYTES: 8,
  ALLOWED_IPS: 9,
} as const;
const ALLOWED_IP = { FAMILY: 1, ADDRESS: 2, PREFIX: 3 } as const;
const PEER_F = { REMOVE: 1, REPLACE_ALLOWED_IPS: 2 } as const;
/** The list of peers is one attribute, which holds 64 KiB. */
const PEERS_PER_MESSAGE = 100;

const keyAttribute = (type: number, key: string | undefined): Buffer | undefined =>
  attribute.bytes(type, key === undefined ? undefined : Buffer.from(key, 'base64'));

/** A sockaddr_in or sockaddr_in6. */
function encodeEndpoint(text: string | undefined): Buffer | undefined {
  const endpoint = parseEndpoint(text ?? '');
  if (!endpoint) return undefined;
  const { ip, port } = endpoint;
  const encoded = Buffer.alloc(ip.family === 4 ? 16 : 28);
  encoded.writeUInt16LE(ADDRESS_FAMILY[ip.family], 0);
  encoded.writeUInt16BE(port, 2);
  encoded.set(ipToBytes(ip), ip.family === 4 ? 4 : 8);
  return encoded;
}

function decodeEndpoint(encoded: Buffer): string {
  const address =
    encoded.readUInt16LE(0) === ADDRESS_FAMILY[4] ? encoded.subarray(4, 8) : encoded.subarray(8, 24);
  return formatEndpoint({ ip: ipFromBytes(address), port: encoded.readUInt16BE(2) });
}

function encodeAllowedIp(text: string): Buffer {
  const cidr = cidrOf(text);
  return attribute.nested(0, [
    attribute.u16(ALLOWED_IP.FAMILY, ADDRESS_FAMILY[cidr.family]),
    attribute.bytes(ALLOWED_IP.ADDRESS, ipToBytes(cidr)),
    attribute.u8(ALLOWED_IP.PREFIX, cidr.prefix),
  ]);
}

function encodePeer(peer: PeerChange): Buffer {
  const { remove, presharedKey, allowedIps } = peer;
  return attribute.nested(0, [
    keyAttribute(PEER.PUBLIC_KEY, peer.publicKey),
    attribute.u32(PEER.FLAGS, (remove ? PEER_F.REMOVE : 0) | (allowedIps ? PEER_F.REPLACE_ALLOWED_IPS : 0)),
    keyAttribute(PEER.PRESHARED_KEY, presharedKey === null ? NO_KEY : presharedKey),
    attribute.bytes(PEER.ENDPOINT, encodeEndpoint(peer.endpoint)),
    attribute.u16(PEER.KEEPALIVE, peer.keepaliveSeconds),
    allowedIps && attribute.nested(PEER.ALLOWED_IPS, allowedIps.map(encodeAllowedIp)),
  ]);
}

const itemsOf = (attributes: Attributes, list: number): Attributes[] =>
  attributes.nested(list).entries.map(({ value }) => new Attributes(value));

function decodePeer(peer: Attributes): PeerState {
  const endpoint = peer.bytes(PEER.ENDPOINT, 16);
  return {
    publicKey: keyFromBytes(peer.bytes(PEER.PUBLIC_KEY)) ?? NO_KEY,
    presharedKey: keyFromBytes(peer.bytes(PEER.PRESHARED_KEY)),
    endpoint: endpoint && decodeEndpoint(endpoint),
    allowedIps: itemsOf(peer, PEER.ALLOWED_IPS).map((allowed) =>
      formatCidr({
        ...ipFromBytes(allowed.bytes(ALLOWED_IP.ADDRESS) ?? []),
        prefix: allowed.u8(ALLOWED_IP.PREFIX) ?? 0,
      }),
    ),
    keepaliveSeconds: peer.u16(PEER.KEEPALIVE) ?? 0,
    lastHandshakeMs: Number(peer.u64(PEER.LAST_HANDSHAKE) ?? 0) * 1000 || undefined,
    receivedBytes: Number(peer.u64(PEER.RX_BYTES) ?? 0),
    sentBytes: Number(peer.u64(PEER.TX_BYTES) ?? 0),
  };
}

/** A link of the kind `wireguard`, in the namespace that it is in now. */
export class KernelWireGuard implements WireGuardDevice {
  readonly #namespace: Namespace;
  readonly #index: number;
  readonly #family: number;

  constructor(namespace: Namespace, index: number) {
    this.#namespace = namespace;
    this.#index = index;
    this.#family = familyId(namespace, 'wireguard');
  }

  async read(): Promise<DeviceState> {
    const request = genericRequest(this.#family, {
      operation: 'read the WireGuard device',
      command: WG_CMD.GET_DEVICE,
      flags: NLM_F_DUMP,
      attributes: [attribute.u32(DEVICE.IFINDEX, this.#index)],
    });
    const parts = this.#namespace.request(request).map(genericReply);
    const peers = new Map<string, PeerState>();
    // A peer that did not fit its message comes again in the next, with only the rest of its allowed IPs.
    for (const peer of parts.flatMap((part) => itemsOf(part, DEVICE.PEERS)).map(decodePeer)) {
      const begun = peers.get(peer.publicKey);
      peers.set(
        peer.publicKey,
        begun ? { ...begun, allowedIps: [...begun.allowedIps, ...peer.allowedIps] } : peer,
      );
    }
    return {
      privateKey: keyFromBytes(parts[0]?.bytes(DEVICE.PRIVATE_KEY)),
      port: parts[0]?.u16(DEVICE.LISTEN_PORT) ?? 0,
      peers: [...peers.values()],
    };
  }

  async apply({ privateKey, port, peers = [] }: DeviceChange): Promise<void> {
    if (privateKey !== undefined || port !== undefined) {
      await this.#set([
        keyAttribute(DEVICE.PRIVATE_KEY, privateKey),
        attribute.u16(DEVICE.LISTEN_PORT, port),
      ]);
    }
    for (let first = 0; first < peers.length; first += PEERS_PER_MESSAGE) {
      const batch = peers.slice(first, first + PEERS_PER_MESSAGE);
      await this.#set([attribute.nested(DEVICE.PEERS, batch.map(encodePeer))]);
    }
  }

  /** Removing a peer waits for an RCU grace period, and adding one computes a shared secret. */
  async #set(attributes: AttributeList): Promise<void> {
    await this.#namespace.requestOffLoop(
      genericRequest(this.#family, {
        operation: 'configure the WireGuard device',
        command: WG_CMD.SET_DEVICE,
        attributes: [attribute.u32(DEVICE.IFINDEX, this.#index), ...attributes],
      }),
    );
  }
}
