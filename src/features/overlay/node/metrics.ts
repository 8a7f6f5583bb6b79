import type { PeerState } from '../../../linux/wireguard/device.ts';
import type { Sampled } from '../../../runtime/metrics.ts';

export interface PeerTraffic extends PeerState {
  readonly node: string;
}

export function peerMetrics(traffic: () => Promise<readonly PeerTraffic[]>): Sampled[] {
  const metric = (
    name: string,
    type: Sampled['type'],
    help: string,
    value: (peer: PeerState) => number,
  ): Sampled => ({
    name,
    type,
    help,
    labelNames: ['peer'],
    collect: async () =>
      (await traffic()).map((peer) => ({ labels: { peer: peer.node }, value: value(peer) })),
  });
  return [
    metric(
      'patchbay_overlay_peer_last_handshake_timestamp_seconds',
      'gauge',
      'When the last WireGuard handshake with the node ended, or 0 if none has.',
      ({ lastHandshakeMs = 0 }) => lastHandshakeMs / 1000,
    ),
    metric(
      'patchbay_overlay_peer_received_bytes_total',
      'counter',
      'Bytes that WireGuard received from the node.',
      ({ receivedBytes }) => receivedBytes,
    ),
    metric(
      'patchbay_overlay_peer_sent_bytes_total',
      'counter',
      'Bytes that WireGuard sent to the node.',
      ({ sentBytes }) => sentBytes,
    ),
  ];
}
