import type { Metadata } from '../../../kube/resource.ts';
import { same } from '../../../model/equality.ts';
import type { Clock } from '../../../runtime/clock.ts';

/** Enough for a few edits by hand. A controller that disagrees uses them up at once. */
const MAX_WRITES = 4;
const WINDOW_MS = 3_600_000;

export const GAVE_UP = `Patchbay wrote it ${MAX_WRITES} times in an hour, and has stopped until liveMigration changes or the controller restarts`;

interface History {
  readonly value: string | undefined;
  /** The resource version that the last write replaced. */
  readonly replaced: string;
  readonly times: readonly number[];
  readonly stopped?: boolean;
}

/** Ends a fight over a field: a value that has to be written again and again has another writer. */
export class Writes {
  readonly #clock: Pick<Clock, 'now'>;
  readonly #histories = new Map<string, History>();
  #settings: unknown;

  constructor(clock: Pick<Clock, 'now'>) {
    this.#clock = clock;
  }

  /** Call before each pass. Other settings make a new start. */
  begin(settings: unknown): void {
    if (!same(settings, this.#settings)) this.#histories.clear();
    this.#settings = settings;
    for (const [uid, { times, stopped }] of this.#histories)
      if (!stopped && this.#recent(times).length === 0) this.#histories.delete(uid);
  }

  /**
   * Calls `patch` unless the value is contested. It must have the object's resource version as its precondition, so
   * that a stale cache never counts as another writer. The answer is `stopping` once, and `stopped` after that.
   */
  async write(
    { uid, resourceVersion }: Metadata,
    value: string | undefined,
    patch: () => Promise<unknown>,
  ): Promise<'written' | 'stopping' | 'stopped'> {
    const known = this.#histories.get(uid);
    const history = known?.value === value ? known : undefined;
    if (history?.stopped) return 'stopped';
    if (history?.replaced === resourceVersion) return 'written';
    const times = this.#recent(history?.times ?? []);
    if (history && times.length >= MAX_WRITES) {
      this.#histories.set(uid, { ...history, stopped: true });
      return 'stopping';
    }
    await patch();
    this.#histories.set(uid, { value, replaced: resourceVersion, times: [...times, this.#clock.now()] });
    return 'written';
  }

  #recent(times: readonly number[]): number[] {
    return times.filter((time) => this.#clock.now() - time < WINDOW_MS);
  }
}
