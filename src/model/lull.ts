const QUIET_MS = 15;
const LONGEST_WAIT_MS = 1000;

/** Lets what only reports wait for a pause in the work, so that a burst of Pods gets its interfaces first. */
export class Lull {
  #working = 0;
  #began = -Infinity;
  #ended = -Infinity;

  async during<T>(work: () => Promise<T>): Promise<T> {
    if (this.#isQuiet()) this.#began = performance.now();
    this.#working++;
    try {
      return await work();
    } finally {
      this.#working--;
      this.#ended = performance.now();
    }
  }

  /** Work that goes on for longer than a second holds nothing up. */
  async reached(): Promise<void> {
    const since = this.#began;
    while (!this.#isQuiet() && performance.now() - since < LONGEST_WAIT_MS)
      await new Promise((resolve) => setTimeout(resolve, QUIET_MS));
  }

  #isQuiet(): boolean {
    return this.#working === 0 && performance.now() - this.#ended >= QUIET_MS;
  }
}
