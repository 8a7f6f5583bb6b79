import { type Diagnosis, failure, warning } from '../doctor.ts';
import { OverlayStatus } from './membership.ts';

export function diagnose(): Diagnosis {
  return {
    node({ overlay = {} }) {
      const { error, unreachablePeers = [] } = OverlayStatus.parse(overlay);
      return [
        error && failure(`overlay: ${error}`),
        unreachablePeers.length > 0 &&
          warning(`overlay: no handshake with ${unreachablePeers.join(', ')}; check the UDP port`),
      ];
    },
  };
}
