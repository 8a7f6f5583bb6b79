// Names, IDs and addresses that every node derives by hashing, so that none has to be allocated.
// Changing a derivation would cut upgraded nodes off from the others.
import { hash } from 'node:crypto';
import { Fault } from '../../../model/fault.ts';
import { formatIp, ipFromBytes } from '../../../model/ip.ts';

/** One overlay's layer 2, and the links that carry it on a node. */
export interface Segment {
  /** What nodes publish: `namespace/name` for a NAD. It fits a link's alias. */
  readonly name: string;
  /** The VNI and the UDP port together. A VNI's 24 bits alone would collide among a few thousand overlays. */
  readonly id: string;
  readonly vni: number;
  readonly port: number;
  readonly bridge: string;
  readonly vxlan: string;
  /** A second VXLAN link, which only a large segment has. */
  readonly pacer: string;
}

/** Where the overlay's namespace is mounted, under the agent's run folder. */
export const NAMESPACE_FILE = 'overlay/netns';

const LONGEST_NAME = 250;
const FIRST_PORT = 1024;

/** Tunnel addresses are in fd00::/8. It is routed only in the overlay's namespace, so it conflicts with nothing. */
export const TUNNEL_PREFIX_LENGTH = 8;

const digest = (kind: string, name: string): Buffer => hash('sha256', `${kind}\0${name}`, 'buffer');

/** Idempotent: `segmentOf(segment.name)` is the same segment, even if the name was shortened. */
export function segmentOf(overlay: string): Segment {
  const name =
    Buffer.byteLength(overlay) > LONGEST_NAME
      ? `${overlay.slice(0, 64)}#${digest('name', overlay).toString('hex')}`
      : overlay;
  const hash = digest('segment', name);
  const vni = 1 + (hash.readUInt32BE(0) % 0xffffff);
  const port = FIRST_PORT + (hash.readUInt32BE(4) % (0x10000 - FIRST_PORT));
  const id = vni.toString(16).padStart(6, '0') + port.toString(16).padStart(4, '0');
  return { name, id, vni, port, bridge: `br-${id}`, vxlan: `vx-${id}`, pacer: `fl-${id}` };
}

/** If two names hash to one id, the overlay in use keeps it. The error does not name that one, which may be another tenant's. */
export function requireOwnId(segment: Segment, inUse: readonly string[]): void {
  if (![...new Set(inUse)].some((name) => name !== segment.name && segmentOf(name).id === segment.id)) return;
  throw new Fault(
    'SegmentInUse',
    `this overlay's name gives the segment id ${segment.id}, which another overlay has; give it another name`,
  );
}

/** A node's address inside WireGuard. It stays the same when the node's key or endpoint changes. */
export function tunnelAddressOf(node: string): string {
  return formatIp(ipFromBytes([0xfd, ...digest('node', node).subarray(0, 15)]));
}

/** Differs between agents on one machine, as wireguard-go's control sockets share a folder. */
export function tunnelNameOf(node: string, runDir: string): string {
  return `pbwg${digest('link', `${node}\0${runDir}`).toString('hex').slice(0, 8)}`;
}
