// Chooses this node's peers, and computes the changes that bring WireGuard to them. Pure.
import type { PeerChange, PeerState } from '../../../../linux/wireguard/device.ts';
import type { Member } from '../../membership.ts';
import { tunnelAddressOf } from '../naming.ts';

export interface Peer extends Member {
  readonly address: string;
}

/** Keeps a NAT's mapping open, and makes handshakes a sign of life on an idle link. */
export const KEEPALIVE_SECONDS = 25;
/** WireGuard renews a session after 120 s and refuses it after 180 s. */
export const SESSION_MS = 180_000;

/** The members that share one of this node's overlays. WireGuard tells peers apart by key, so each key counts once. */
export function peersOf(self: Member, members: readonly Member[]): Peer[] {
  const networks = new Set(self.networks);
  const keys = new Set([self.publicKey]);
  const peers: Peer[] = [];
  for (const member of members.toSorted((a, b) => (a.node < b.node ? -1 : 1))) {
    if (member.node === self.node || keys.has(member.publicKey)) continue;
    if (!member.networks.some((network) => networks.has(network))) continue;
    keys.add(member.publicKey);
    peers.push({ ...member, address: tunnelAddressOf(member.node) });
  }
  return peers;
}

/** `now` is the wall clock, since WireGuard reports handshakes as Unix times. */
export function hasSession(state: PeerState | undefined, now: number): boolean {
  return state?.lastHandshakeMs !== undefined && now - state.lastHandshakeMs < SESSION_MS;
}

export function removals(wanted: readonly Member[], actual: readonly PeerState[]): PeerChange[] {
  const keys = new Set(wanted.map(({ publicKey }) => publicKey));
  return actual.flatMap(({ publicKey }) => (keys.has(publicKey) ? [] : [{ publicKey, remove: true }]));
}

export interface PeerPlan {
  readonly wanted: readonly Peer[];
  /** What the last plan wanted, to see whose advertised endpoint changed. Empty after a restart. */
  readonly previous: readonly Peer[];
  readonly actual: readonly PeerState[];
  /** The keys of peers to remove and add again. */
  readonly recreate: ReadonlySet<string>;
  readonly presharedKey: string | undefined;
  readonly now: number;
}

/**
 * Returns only what differs. WireGuard roams to the address that a peer's packets come from, which is how a node
 * behind NAT is reached. Such a learned endpoint is kept while it works, even across a change of the peer's key.
 */
export function peerChanges({
  wanted,
  previous,
  actual,
  recreate,
  presharedKey,
  now,
}: PeerPlan): PeerChange[] {
  const byKey = new Map(actual.map((state) => [state.publicKey, state]));
  const byAddress = new Map(actual.map((state) => [state.allowedIps.join(), state]));
  const before = new Map(previous.map((peer) => [peer.node, peer]));
  const changes = wanted.flatMap(({ node, publicKey, address, endpoint: advertised }): PeerChange[] => {
    const allowed = `${address}/128`;
    const state = recreate.has(publicKey) ? undefined : byKey.get(publicKey);
    const known = state ?? byAddress.get(allowed);
    const moved = before.has(node) && before.get(node)?.endpoint !== advertised;
    // An idle session can lapse until the next keepalive renews it.
    const heard = hasSession(known, now - KEEPALIVE_SECONDS * 1000);
    const endpoint = heard && !moved ? known?.endpoint : (advertised ?? known?.endpoint);
    const change = {
      ...(endpoint !== state?.endpoint && { endpoint }),
      ...(presharedKey !== state?.presharedKey && { presharedKey: presharedKey ?? null }),
      ...(allowed !== state?.allowedIps.join() && { allowedIps: [allowed] }),
      ...(state?.keepaliveSeconds !== KEEPALIVE_SECONDS && { keepaliveSeconds: KEEPALIVE_SECONDS }),
    };
    return Object.keys(change).length > 0 ? [{ publicKey, ...change }] : [];
  });
  const staying = wanted.filter(({ publicKey }) => !recreate.has(publicKey));
  return [...removals(staying, actual), ...changes];
}
