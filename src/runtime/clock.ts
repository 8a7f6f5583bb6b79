/** Monotonic time. A step of the wall clock, as by NTP at boot, must not stretch an interval or a backoff. */
export interface Clock {
  /** Milliseconds from an arbitrary start. */
  now(): number;
  /** Calls back once, and returns what cancels that. The timer does not keep the process alive. */
  after(ms: number, callback: () => void): () => void;
}

export const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, callback) {
    const timer = setTimeout(callback, ms).unref();
    return () => clearTimeout(timer);
  },
};

/** Milliseconds since the epoch. Only for writing a timestamp or comparing with one: it can jump either way. */
export function wallClockMs(): number {
  // oxlint-disable-next-line no-restricted-properties
  return Date.now();
}
