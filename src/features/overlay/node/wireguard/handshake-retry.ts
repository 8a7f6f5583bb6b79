import type { PeerState } from '../../../../linux/wireguard/device.ts';
import { backoff } from '../../../../runtime/backoff.ts';

const LONGEST_WAIT_MS = 1200;

/**
 * A new peer's first handshake fails when it crosses the peer's own, or comes before the peer knows this node, and
 * WireGuard then waits five seconds. A peer that is made again calls at once, so each gets one such second try.
 */
export class HandshakeRetry {
  readonly #dueAt = new Map<string, number>();
  readonly #onDue: () => void;

  constructor(onDue: () => void) {
    this.#onDue = onDue;
  }

  /** The wait is jittered, so that two nodes' second tries do not cross too. */
  added(publicKeys: readonly string[], now: number): void {
    if (publicKeys.length === 0) return;
    const wait = backoff(1, LONGEST_WAIT_MS, LONGEST_WAIT_MS);
    for (const key of publicKeys) this.#dueAt.set(key, now + wait);
    setTimeout(this.#onDue, wait).unref();
  }

  /** The keys of the peers to make again now. */
  take(states: readonly PeerState[], now: number): Set<string> {
    const due = new Set([...this.#dueAt].flatMap(([key, at]) => (at <= now ? [key] : [])));
    for (const key of due) this.#dueAt.delete(key);
    const silent = states.filter(({ publicKey, lastHandshakeMs }) => due.has(publicKey) && !lastHandshakeMs);
    return new Set(silent.map(({ publicKey }) => publicKey));
  }
}
