import type { Clock } from '../runtime/clock.ts';

/** From its own beginning, no work waits or is waited for longer than this. */
export const CONVOY_MS = 500;

/** Lets hot-plugs that come together all get their addresses before any of them spends CPU on what follows. */
export class Convoy {
  readonly #clock: Clock;
  readonly #underWay = new Set<object>();
  readonly #waiting = new Set<() => void>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Resolves once this work and all other has ended, and tells whether there was other. A failure waits for nothing. */
  async join(work: () => Promise<void>): Promise<boolean> {
    let release = (): void => {};
    const released = new Promise<void>((resolve) => (release = resolve));
    const arrive = (): void => {
      this.#underWay.delete(released);
      if (this.#underWay.size === 0) for (const wake of this.#waiting) wake();
    };
    const cancel = this.#clock.after(CONVOY_MS, () => {
      release();
      arrive();
    });
    this.#underWay.add(released);
    try {
      await work();
      this.#waiting.add(release);
      arrive();
      const waits = this.#underWay.size > 0;
      await released;
      return waits;
    } finally {
      cancel();
      this.#waiting.delete(release);
      if (this.#underWay.has(released)) arrive();
    }
  }
}
