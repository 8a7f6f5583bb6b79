import * as z from 'zod';
import type { Metrics } from '../runtime/metrics.ts';
import { inTurns } from '../runtime/scheduler.ts';
import { type Fault, faultAbout } from '../model/fault.ts';
import { faultOfIssues } from '../model/schema.ts';
import type { Credentials } from './credentials.ts';
import { keyOf, type KubeObject, Metadata, type Ref, type Resource } from './resource.ts';
import {
  ApiError,
  type ApiRequest,
  type CallOptions,
  hasStatus,
  ignoreStatus,
  type StreamOptions,
  Transport,
} from './transport.ts';

/** An object that does not fit its kind's schema, as after another version of its CRD stored it. */
export interface Unreadable {
  readonly metadata: Metadata;
  readonly fault: Fault;
}

export interface Query {
  /** Absent for all namespaces, and for cluster-scoped kinds. */
  readonly namespace?: string;
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
  /** Has a list leave such an object out. Without it the list fails, since a caller may act on an absence. */
  readonly onUnreadable?: (object: Unreadable) => void;
  /** Has a list leave its connection to the watch that follows. */
  readonly thenWatch?: boolean;
}

export interface Listing<T> {
  readonly items: T[];
  readonly resourceVersion: string;
}

export interface WatchEvent<T> {
  readonly resourceVersion: string;
  /** A bookmark has neither. */
  readonly object?: T;
  readonly unreadable?: Unreadable;
  readonly deleted: boolean;
}

export interface PatchOptions extends CallOptions {
  /** A merge patch by default. `metadata.uid` or `metadata.resourceVersion` in the patch is a precondition. */
  readonly type?: keyof typeof PATCH_TYPES;
  readonly subresource?: 'status';
  readonly dryRun?: boolean;
}

interface NewObject {
  readonly metadata: Readonly<Record<string, unknown>> & { readonly namespace?: string | undefined };
  readonly [field: string]: unknown;
}

const PATCH_TYPES = {
  merge: 'application/merge-patch+json',
  strategic: 'application/strategic-merge-patch+json',
  json: 'application/json-patch+json',
};
const DRY_RUN = '?dryRun=All';
const PAGE_SIZE = '500';

const Page = z.object({
  items: z.array(z.unknown()).nullable(),
  metadata: z.object({ resourceVersion: z.string(), continue: z.string().optional() }),
});
const RawEvent = z.object({ type: z.string(), object: z.unknown() });
const Versioned = z.object({ metadata: z.object({ resourceVersion: z.string() }) });
const Identified = z.object({ metadata: Metadata });
const Status = z.object({
  code: z.int(),
  message: z.string(),
  details: z.object({ retryAfterSeconds: z.int().optional() }).optional(),
});

function pathOf({ apiVersion, plural }: Resource<KubeObject>, namespace?: string, name?: string): string {
  const scope = namespace ? `/namespaces/${encodeURIComponent(namespace)}` : '';
  const item = name === undefined ? '' : `/${encodeURIComponent(name)}`;
  return `/${apiVersion.includes('/') ? 'apis' : 'api'}/${apiVersion}${scope}/${plural}${item}`;
}

function typed({ apiVersion, kind }: Resource<KubeObject>, object: NewObject): NewObject {
  return { apiVersion, kind, ...object };
}

function queryPath(resource: Resource<KubeObject>, query: Query, extra: Record<string, string>): string {
  const parameters = new URLSearchParams(extra);
  if (query.labelSelector) parameters.set('labelSelector', query.labelSelector);
  if (query.fieldSelector) parameters.set('fieldSelector', query.fieldSelector);
  return `${pathOf(resource, query.namespace)}?${parameters.toString()}`;
}

type Decoded<T> = { object: T; unreadable?: never } | { object?: never; unreadable: Unreadable };

function decode<T extends KubeObject>({ kind, schema }: Resource<T>, value: unknown): Decoded<T> {
  const parsed = schema.safeParse(value);
  if (parsed.success) return { object: parsed.data };
  const cause = faultOfIssues(parsed.error.issues, 'ApiRefused');
  const metadata = Identified.safeParse(value).data?.metadata;
  if (!metadata) throw faultAbout(`the API server's reply is no ${kind}`, cause);
  return { unreadable: { metadata, fault: faultAbout(`${kind} ${keyOf(metadata)} cannot be read`, cause) } };
}

/** Typed calls to the Kubernetes API. A failed call throws an `ApiError`. */
export class KubeClient {
  readonly #transport: Transport;

  constructor(credentials: Credentials) {
    this.#transport = new Transport(credentials);
  }

  /** Serves the counts of this client's requests and watches. */
  expose(metrics: Metrics): void {
    this.#transport.expose(metrics);
  }

  /** Any path, such as a Pod's log. */
  read(path: string): Promise<string> {
    return this.#transport.text({ method: 'GET', path, large: true });
  }

  /** For a request that is answered and not stored, such as a TokenReview. */
  post(path: string, body: unknown): Promise<unknown> {
    return this.#transport.json({ method: 'POST', path, body });
  }

  async get<T extends KubeObject>(
    resource: Resource<T>,
    ref: Ref,
    options?: CallOptions,
  ): Promise<T | undefined> {
    const path = pathOf(resource, ref.namespace, ref.name);
    return this.#call(resource, { ...options, method: 'GET', path }).catch(ignoreStatus(404));
  }

  /** A consistent read, unless `notOlderThan` lets the server answer from its cache. */
  async list<T extends KubeObject>(
    resource: Resource<T>,
    query: Query = {},
    notOlderThan?: string,
  ): Promise<Listing<T>> {
    // Older API servers read a list with a limit from etcd, whatever its version.
    if (notOlderThan)
      return this.#pages(resource, query, {
        resourceVersion: notOlderThan,
        resourceVersionMatch: 'NotOlderThan',
      });
    return this.#pages(resource, query, { limit: PAGE_SIZE }).catch((error: unknown) => {
      // etcd was compacted between two pages, and might be again.
      if (hasStatus(error, 410)) return this.#pages(resource, query, {});
      throw error;
    });
  }

  create<T extends KubeObject>(
    resource: Resource<T>,
    object: NewObject,
    { urgentMs }: CallOptions = {},
  ): Promise<T> {
    const path = pathOf(resource, object.metadata.namespace);
    return this.#call(resource, { method: 'POST', path, body: typed(resource, object), urgentMs });
  }

  /** Throws what a `create` would. The reply is no whole object, since it has no version. */
  async dryRunCreate(resource: Resource<KubeObject>, object: NewObject): Promise<void> {
    await this.post(pathOf(resource, object.metadata.namespace) + DRY_RUN, typed(resource, object));
  }

  patch<T extends KubeObject>(
    resource: Resource<T>,
    ref: Ref,
    body: unknown,
    options: PatchOptions = {},
  ): Promise<T> {
    const path =
      pathOf(resource, ref.namespace, ref.name) +
      (options.subresource ? '/status' : '') +
      (options.dryRun ? DRY_RUN : '');
    return this.#call(resource, {
      method: 'PATCH',
      path,
      body,
      urgentMs: options.urgentMs,
      contentType: PATCH_TYPES[options.type ?? 'merge'],
    });
  }

  /** A server-side apply. It fails with a 409 where another manager has given a field another value. */
  apply<T extends KubeObject>(
    resource: Resource<T>,
    object: NewObject & { readonly metadata: Ref },
    fieldManager: string,
    subresource?: 'status',
  ): Promise<T> {
    const { namespace, name } = object.metadata;
    return this.#call(resource, {
      method: 'PATCH',
      path: `${pathOf(resource, namespace, name)}${subresource ? '/status' : ''}?fieldManager=${fieldManager}`,
      body: typed(resource, object),
      contentType: 'application/apply-patch+yaml',
    });
  }

  /** False when there was no such object. A precondition that does not hold is a 409. */
  async delete(
    resource: Resource<KubeObject>,
    ref: Ref,
    preconditions?: { readonly uid?: string; readonly resourceVersion?: string },
  ): Promise<boolean> {
    const path = pathOf(resource, ref.namespace, ref.name);
    const deletion = this.#transport.json({ method: 'DELETE', path, body: { preconditions } });
    return (await deletion.catch(ignoreStatus(404))) !== undefined;
  }

  /** Ends after five to ten minutes, or after `silenceMs` with no event: an idle watch looks just like a stalled one. */
  async *watch<T extends KubeObject>(
    resource: Resource<T>,
    query: Query,
    from: StreamOptions & { readonly resourceVersion: string },
  ): AsyncGenerator<WatchEvent<T>> {
    const seconds = 300 + Math.floor(Math.random() * 300);
    const path = queryPath(resource, query, {
      watch: 'true',
      allowWatchBookmarks: 'true',
      resourceVersion: from.resourceVersion,
      timeoutSeconds: String(seconds),
    });
    for await (const line of this.#transport.lines(path, { ...from, lastsMs: (seconds - 5) * 1000 })) {
      const { type, object } = RawEvent.parse(JSON.parse(line));
      if (type === 'ERROR') {
        const { code, message, details } = Status.parse(object);
        const retryAfterMs = (details?.retryAfterSeconds ?? 0) * 1000;
        throw new ApiError(code, `the API server ended the watch with ${code}: ${message}`, retryAfterMs);
      }
      const decoded = type === 'BOOKMARK' ? undefined : decode(resource, object);
      const { resourceVersion } = (decoded?.object ?? decoded?.unreadable ?? Versioned.parse(object))
        .metadata;
      yield { resourceVersion, deleted: type === 'DELETED', ...decoded };
    }
  }

  close(): void {
    this.#transport.close();
  }

  async #call<T extends KubeObject>(resource: Resource<T>, call: ApiRequest): Promise<T> {
    const { object, unreadable } = decode(resource, await this.#transport.json(call));
    if (unreadable) throw unreadable.fault;
    return object;
  }

  async #pages<T extends KubeObject>(
    resource: Resource<T>,
    query: Query,
    first: Record<string, string>,
  ): Promise<Listing<T>> {
    const items: T[] = [];
    for (let from = first; ;) {
      const path = queryPath(resource, query, from);
      const call = { method: 'GET', path, large: true, thenWatch: query.thenWatch } as const;
      const page = Page.parse(await this.#transport.json(call));
      await inTurns(page.items ?? [], (item) => {
        const { object, unreadable } = decode(resource, item);
        if (!unreadable) items.push(object);
        else if (query.onUnreadable) query.onUnreadable(unreadable);
        else throw unreadable.fault;
      });
      if (!page.metadata.continue) return { items, resourceVersion: page.metadata.resourceVersion };
      from = { limit: PAGE_SIZE, continue: page.metadata.continue };
    }
  }
}
