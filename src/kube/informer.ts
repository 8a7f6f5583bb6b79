import { backoff } from '../runtime/backoff.ts';
import { messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import type { KubeClient, Listing, Query } from './client.ts';
import { pause } from '../runtime/poll.ts';
import { keyOf, type KubeObject, type Ref, type Resource } from './resource.ts';
import { hasStatus } from './transport.ts';
import { Listeners } from '../runtime/listeners.ts';

/** `before` is absent for a new object and `after` for a deleted one. One that was recreated gives both calls. */
export type Listener<T> = (before: T | undefined, after: T | undefined) => void;

export interface InformerOptions extends Query {
  readonly log: Log;
  readonly signal: AbortSignal;
  /** A kind whose CRD is not installed counts as loaded and empty, until the CRD arrives. */
  readonly optional?: boolean;
  /** How long a watch may be silent before it is restarted, in case it has stalled. */
  readonly silenceMs?: number;
}

/** A copy of the objects that match a query, kept current until the signal is aborted. */
export class Informer<T extends KubeObject> {
  readonly #kube: KubeClient;
  readonly #resource: Resource<T>;
  readonly #options: InformerOptions;
  readonly #objects = new Map<string, T>();
  readonly #changeListeners: Listeners<Parameters<Listener<T>>>;
  readonly #listListeners: Listeners<[]>;
  #loaded = false;
  #resourceVersion: string | undefined;

  constructor(kube: KubeClient, resource: Resource<T>, options: InformerOptions) {
    this.#kube = kube;
    this.#resource = resource;
    this.#options = options;
    this.#changeListeners = new Listeners(options.log, `${resource.kind} changed`);
    this.#listListeners = new Listeners(options.log, `${resource.kind} listed`);
    void this.#run();
  }

  /** False until the first list is in. Until then, an object that `get` does not find may still exist. */
  get loaded(): boolean {
    return this.#loaded;
  }

  get(ref: Ref): T | undefined {
    return this.#objects.get(keyOf(ref));
  }

  list(): T[] {
    return [...this.#objects.values()];
  }

  /** Objects that are loaded already are not replayed. */
  onChange(listener: Listener<T>): void {
    this.#changeListeners.add(listener);
  }

  /** Called after each full list: the first, and one after every outage. */
  onListed(listener: () => void): void {
    this.#listListeners.add(listener);
  }

  whenLoaded(): Promise<void> {
    return this.#loaded ? Promise.resolve() : new Promise((resolve) => this.onListed(resolve));
  }

  async #run(): Promise<void> {
    const { log, signal, optional } = this.#options;
    const { kind } = this.#resource;
    let failures = 0;
    let reported: string | undefined;
    while (!signal.aborted) {
      const started = performance.now();
      try {
        this.#replace(await this.#list());
        if (reported !== undefined) log.info({ kind }, 'the watch works again');
        reported = undefined;
        await this.#watch();
      } catch (error) {
        if (signal.aborted) return;
        const absent = hasStatus(error, 404);
        if (absent && optional && (!this.#loaded || this.#objects.size > 0)) this.#replace(undefined);
        const cause = absent ? `the cluster has no ${kind} CRD` : messageOf(error);
        if (cause !== reported && !hasStatus(error, 410))
          log.warn({ kind, cause }, 'cannot watch; will retry');
        reported = cause;
        failures = performance.now() - started > 30_000 ? 1 : failures + 1;
        await pause(backoff(failures, 200, absent ? 30_000 : 5000), signal);
      }
    }
  }

  async #list(): Promise<Listing<T>> {
    try {
      return await this.#kube.list(this.#resource, this.#options, this.#resourceVersion);
    } catch (error) {
      // After a restore of etcd, the version that was seen lies in the server's future.
      if (hasStatus(error, 410, 504)) this.#resourceVersion = undefined;
      throw error;
    }
  }

  /** Resumes a watch that ended or fell silent, which costs the server little. Any failure leads to a new list. */
  async #watch(): Promise<void> {
    const { signal, silenceMs = 100_000 } = this.#options;
    while (!signal.aborted) {
      const started = performance.now();
      const from = { resourceVersion: this.#resourceVersion ?? '', signal, silenceMs };
      for await (const event of this.#kube.watch(this.#resource, this.#options, from)) {
        this.#resourceVersion = event.resourceVersion;
        if (event.object) this.#set(keyOf(event.object.metadata), event.deleted ? undefined : event.object);
      }
      await pause(Math.max(0, started + 1000 - performance.now()), signal);
    }
  }

  #replace(listing: Listing<T> | undefined): void {
    const listed = new Map(listing?.items.map((item) => [keyOf(item.metadata), item]));
    const before = new Map(this.#objects);
    // Listeners must never see half of a list.
    this.#objects.clear();
    for (const [key, object] of listed) this.#objects.set(key, object);
    this.#resourceVersion = listing?.resourceVersion;
    this.#loaded = true;
    for (const key of new Set([...before.keys(), ...listed.keys()]))
      this.#notify(before.get(key), listed.get(key));
    this.#listListeners.emit();
  }

  #set(key: string, after: T | undefined): void {
    const before = this.#objects.get(key);
    if (after) this.#objects.set(key, after);
    else this.#objects.delete(key);
    this.#notify(before, after);
  }

  #notify(before: T | undefined, after: T | undefined): void {
    if (before && after && before.metadata.uid !== after.metadata.uid) {
      this.#notify(before, undefined);
      this.#notify(undefined, after);
    } else if (before?.metadata.resourceVersion !== after?.metadata.resourceVersion) {
      this.#changeListeners.emit(before, after);
    }
  }
}
