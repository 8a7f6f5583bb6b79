import { backoff } from '../runtime/backoff.ts';
import type { Problem } from '../model/plan.ts';
import type { LinkChanges } from './link-changes.ts';

export interface Failure {
  readonly problem: Problem;
  /** It disturbed a working link before it failed, so it must not be tried often. */
  readonly disruptive?: boolean;
  /** Whether a new host link of this name may help, where the fault itself does not say. */
  readonly mayAwait?: (linkName: string) => boolean;
}

interface Retry extends Failure {
  readonly count: number;
  readonly failed: number;
  due: number;
}

/** Link events this soon after a disruptive failure may be its own rollback's. */
const ECHO_MS = 2000;

/** The backoff of each piece of work that failed on one sandbox. */
export class Retries {
  readonly #retries = new Map<string, Retry>();
  readonly #seen = new Set<string>();
  readonly #linkChanges: LinkChanges;
  readonly #onFailure: () => void;

  constructor(linkChanges: LinkChanges, onFailure: () => void) {
    this.#linkChanges = linkChanges;
    this.#onFailure = onFailure;
  }

  get pending(): boolean {
    return this.#retries.size > 0;
  }

  /** Runs the work unless it is still backing off, and returns its latest problem. */
  async attempt(key: string, work: () => Promise<Failure | undefined>): Promise<Problem | undefined> {
    this.#seen.add(key);
    const last = this.#retries.get(key);
    if (last && last.due > Date.now()) return last.problem;
    // A link that changes during the attempt may come just after the attempt looked for it.
    const changedMeanwhile = this.#linkChanges.follow();
    const failure = await work();
    this.#retries.delete(key);
    if (!failure) return undefined;
    const count = (last?.count ?? 0) + 1;
    const wait = failure.disruptive ? backoff(count, 30_000, 600_000) : backoff(count, 250, 10_000);
    const { awaitsLink } = failure.problem.fault;
    const missed = !failure.disruptive && awaitsLink !== undefined && changedMeanwhile(awaitsLink);
    this.#retries.set(key, { ...failure, count, failed: Date.now(), due: missed ? 0 : Date.now() + wait });
    this.#onFailure();
    return failure.problem;
  }

  /** Forgets work that was not attempted since the last call. Returns the time until the next retry. */
  endPass(): number | undefined {
    for (const key of this.#retries.keys()) if (!this.#seen.has(key)) this.#retries.delete(key);
    this.#seen.clear();
    const dues = [...this.#retries.values()].map(({ due }) => due);
    return dues.length > 0 ? Math.max(1, Math.min(...dues) - Date.now()) : undefined;
  }

  /** Ends the backoff of the work whose key fits, unless trying that again would disturb a link. */
  hasten(fits: (key: string) => boolean = () => true): void {
    for (const [key, retry] of this.#retries) if (fits(key) && !retry.disruptive) retry.due = 0;
  }

  /** Ends the backoff of what waits for this link. Returns whether a pass should follow. */
  linkChanged(name: string, isNew: boolean): boolean {
    const waiting = [...this.#retries.values()]
      .filter(({ disruptive, failed }) => !disruptive || Date.now() - failed > ECHO_MS)
      .filter(({ problem, mayAwait }) => problem.fault.awaitsLink === name || (isNew && mayAwait?.(name)));
    for (const retry of waiting) retry.due = 0;
    return waiting.length > 0;
  }
}
