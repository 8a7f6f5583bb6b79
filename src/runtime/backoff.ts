/** Milliseconds to wait after the given number of failures: doubling, capped, and jittered down by up to half. */
export function backoff(failures: number, firstMs: number, longestMs: number): number {
  const ceiling = Math.min(longestMs, firstMs * 2 ** Math.max(0, failures - 1));
  return Math.round(ceiling * (1 - Math.random() / 2));
}
