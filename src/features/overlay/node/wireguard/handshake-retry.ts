import type { PeerState } from '../../../../linux/wireguard/device.ts';
import { backoff } from '../../../../runtime/backoff.ts';
import type { Clock } from '../../../../runtime/clock.ts';

const LONGEST_WAIT_MS = 1200;

/**
 * A new peer's first handshake fails if it collides with the peer's own, or arrives before the peer knows this node.
 * WireGuard would wait five seconds to retry. Removing the peer and adding it again starts a handshake at once, so
 * that is done once for each new peer that has not answered after about a second.
 */
export class HandshakeRetry {
  readonly #due = new Set<string>();
  readonly #clock: Clock;
  readonly #onDue: () => void;

  constructor(clock: Clock, onDue: () => void) {
    this.#clock = clock;
    this.#onDue = onDue;
  }

  /** The wait is jittered, so that two nodes' retries do not collide as well. */
  schedule(publicKeys: readonly string[]): void {
    if (publicKeys.length === 0) return;
    this.#clock.after(backoff(1, LONGEST_WAIT_MS, LONGEST_WAIT_MS), () => {
      for (const key of publicKeys) this.#due.add(key);
      this.#onDue();
    });
  }

  /** The keys of the peers to recreate now. */
  take(states: readonly PeerState[]): Set<string> {
    const silent = states.filter((state) => this.#due.has(state.publicKey) && !state.lastHandshakeMs);
    this.#due.clear();
    return new Set(silent.map(({ publicKey }) => publicKey));
  }
}
