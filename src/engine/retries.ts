import type { AttachmentSpec } from '../model/attachment.ts';
import { mentions } from '../model/network.ts';
import type { Problem } from '../model/plan.ts';
import { backoff } from '../runtime/backoff.ts';
import type { Clock } from '../runtime/clock.ts';

export interface Failure {
  readonly problem: Problem;
  /** It disturbed a working link before it failed, so it must not be tried often. */
  readonly disruptive?: boolean;
  /** What was being made. */
  readonly specs?: readonly AttachmentSpec[];
}

interface Retry extends Failure {
  readonly count: number;
  readonly failedAt: number;
  due: number;
}

/** Link events this soon after a disruptive failure may be its own rollback's. */
const ROLLBACK_EVENTS_MS = 2000;

/** Long enough for a prompt DHCP server, though the link loses its first frame. */
const FIRST_WAIT_MS = 1500;

interface LinkEvent {
  readonly name?: string;
  next?: LinkEvent;
}

/** The host links that changed, in order. Only the end is held here, so events that nobody follows are collected. */
export class LinkEventLog {
  #last: LinkEvent = {};

  add(name: string): void {
    const event = { name };
    this.#last.next = event;
    this.#last = event;
  }

  /** Returns a test of whether a link has changed since this call. */
  follow(): (name: string) => boolean {
    const start = this.#last;
    return (name) => {
      for (let event = start.next; event; event = event.next) if (event.name === name) return true;
      return false;
    };
  }
}

/** A plugin does not say which link it lacks, so any new link that its config mentions may help. */
function awaits({ problem: { fault }, specs = [] }: Failure, name: string, isNew: boolean): boolean {
  if (fault.awaitsLink === name) return true;
  return (
    isNew && fault.reason === 'PluginFailed' && specs.some(({ network }) => mentions(network.config, name))
  );
}

/** The backoff of each piece of work that failed on one sandbox. */
export class Retries {
  readonly #retries = new Map<string, Retry>();
  readonly #attempted = new Set<string>();
  #isRetrying = false;
  #wait: { readonly interruption: AbortController; readonly notBefore: number } | undefined;
  readonly #clock: Clock;
  readonly #linkEvents: LinkEventLog;
  readonly #onFailure: () => void;

  constructor(clock: Clock, linkEvents: LinkEventLog, onFailure: () => void) {
    this.#clock = clock;
    this.#linkEvents = linkEvents;
    this.#onFailure = onFailure;
  }

  get pending(): boolean {
    return this.#retries.size > 0;
  }

  /** Whether the work that is running has failed before. */
  get isRetrying(): boolean {
    return this.#isRetrying;
  }

  /** Runs the work unless it is still backing off, and returns its latest problem. */
  async attempt(key: string, work: () => Promise<Failure | undefined>): Promise<Problem | undefined> {
    this.#attempted.add(key);
    const last = this.#retries.get(key);
    if (last && last.due > this.#clock.now()) return last.problem;
    // A link may appear during the attempt, just after the attempt looked for it.
    const changedMeanwhile = this.#linkEvents.follow();
    this.#isRetrying = last !== undefined;
    const failure = await work().finally(() => (this.#isRetrying = false));
    this.#retries.delete(key);
    if (!failure) return undefined;
    const count = (last?.count ?? 0) + 1;
    const wait = failure.disruptive ? backoff(count, 30_000, 600_000) : backoff(count, 250, 10_000);
    const { awaitsLink } = failure.problem.fault;
    const missed = !failure.disruptive && awaitsLink !== undefined && changedMeanwhile(awaitsLink);
    const failedAt = this.#clock.now();
    this.#retries.set(key, { ...failure, count, failedAt, due: missed ? 0 : failedAt + wait });
    this.#onFailure();
    return failure.problem;
  }

  /** For a wait that begins now. A retry gives way at once. A first try does after a moment, if that disturbs no link. */
  interruption({ isHarmless }: { isHarmless: boolean }): AbortSignal | undefined {
    const notBefore = this.#isRetrying ? 0 : this.#clock.now() + FIRST_WAIT_MS;
    this.#wait =
      this.#isRetrying || isHarmless ? { interruption: new AbortController(), notBefore } : undefined;
    return this.#wait?.interruption.signal;
  }

  /** Says that other work waits for the sandbox. */
  interrupt(): void {
    if (!this.#wait) return;
    const { interruption, notBefore } = this.#wait;
    this.#wait = undefined;
    const left = notBefore - this.#clock.now();
    if (left > 0) this.#clock.after(left, () => interruption.abort());
    else interruption.abort();
  }

  /** Forgets work that was not attempted since the last call. Returns the time until the next retry. */
  endReconcile(): number | undefined {
    for (const key of this.#retries.keys()) if (!this.#attempted.has(key)) this.#retries.delete(key);
    this.#attempted.clear();
    const dues = [...this.#retries.values()].map(({ due }) => due);
    return dues.length > 0 ? Math.max(1, Math.min(...dues) - this.#clock.now()) : undefined;
  }

  /** For the work whose key starts with this, unless trying it again would disturb a link. */
  resetBackoff(prefix = ''): void {
    for (const [key, retry] of this.#retries) if (key.startsWith(prefix) && !retry.disruptive) retry.due = 0;
  }

  /** Ends the backoff of what waits for this link. Returns whether anything did. */
  linkChanged(name: string, isNew: boolean): boolean {
    const waiting = [...this.#retries.values()]
      .filter(({ disruptive, failedAt }) => !disruptive || this.#clock.now() - failedAt > ROLLBACK_EVENTS_MS)
      .filter((retry) => awaits(retry, name, isNew));
    for (const retry of waiting) retry.due = 0;
    return waiting.length > 0;
  }
}
