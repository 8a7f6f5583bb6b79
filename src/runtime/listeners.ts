import type { Log } from './log.ts';

/** The listeners to one kind of event. One that throws is logged, and affects neither the others nor the emitter. */
export class Listeners<Args extends unknown[]> {
  readonly #listeners = new Set<(...args: Args) => void>();
  readonly #log: Log;
  readonly #what: string;

  /** `what` names the event in the log. */
  constructor(log: Log, what: string) {
    this.#log = log;
    this.#what = what;
  }

  /** With a signal, the listener is removed once that is aborted. */
  add(listener: (...args: Args) => void, signal?: AbortSignal): void {
    this.#listeners.add(listener);
    signal?.addEventListener('abort', () => this.#listeners.delete(listener));
  }

  emit(...args: Args): void {
    for (const listener of this.#listeners) {
      try {
        listener(...args);
      } catch (error) {
        this.#log.error({ err: error, event: this.#what }, 'a listener failed');
      }
    }
  }
}
