import * as z from 'zod';
import type { Metrics } from '../runtime/metrics.ts';
import { parseOrFault } from '../model/schema.ts';
import type { Credentials } from './credentials.ts';
import type { KubeObject, Ref, Resource } from './resource.ts';
import { ApiError, type ApiRequest, ignoreStatus, Transport } from './transport.ts';

export interface Query {
  /** Absent for all namespaces, and for cluster-scoped kinds. */
  readonly namespace?: string;
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
}

export interface Listing<T> {
  readonly items: T[];
  readonly resourceVersion: string;
}

export interface WatchEvent<T> {
  readonly resourceVersion: string;
  /** Absent on a bookmark. */
  readonly object?: T;
  readonly deleted: boolean;
}

export interface PatchOptions {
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
const Status = z.object({ code: z.int(), message: z.string() });

function pathOf({ apiVersion, plural }: Resource<KubeObject>, namespace?: string, name?: string): string {
  const scope = namespace ? `/namespaces/${encodeURIComponent(namespace)}` : '';
  const item = name === undefined ? '' : `/${encodeURIComponent(name)}`;
  return `/${apiVersion.includes('/') ? 'apis' : 'api'}/${apiVersion}${scope}/${plural}${item}`;
}

function queryPath(resource: Resource<KubeObject>, query: Query, extra: Record<string, string>): string {
  const parameters = new URLSearchParams(extra);
  if (query.labelSelector) parameters.set('labelSelector', query.labelSelector);
  if (query.fieldSelector) parameters.set('fieldSelector', query.fieldSelector);
  return `${pathOf(resource, query.namespace)}?${parameters.toString()}`;
}

function decode<T extends KubeObject>(resource: Resource<T>, object: unknown): T {
  return parseOrFault(resource.schema, object, 'ApiRefused', resource.kind);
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
    return this.#transport.text({ method: 'GET', path });
  }

  /** For a request that is answered and not stored, such as a TokenReview. */
  post(path: string, body: unknown): Promise<unknown> {
    return this.#transport.json({ method: 'POST', path, body });
  }

  async get<T extends KubeObject>(resource: Resource<T>, ref: Ref): Promise<T | undefined> {
    const path = pathOf(resource, ref.namespace, ref.name);
    return this.#call(resource, { method: 'GET', path }).catch(ignoreStatus(404));
  }

  /** A consistent read, unless `notOlderThan` lets the server answer from its cache. */
  async list<T extends KubeObject>(
    resource: Resource<T>,
    query: Query = {},
    notOlderThan?: string,
  ): Promise<Listing<T>> {
    const items: T[] = [];
    let from: Record<string, string> = notOlderThan
      ? { resourceVersion: notOlderThan, resourceVersionMatch: 'NotOlderThan' }
      : {};
    for (;;) {
      const path = queryPath(resource, query, { limit: PAGE_SIZE, ...from });
      const page = Page.parse(await this.#transport.json({ method: 'GET', path }));
      for (const item of page.items ?? []) items.push(decode(resource, item));
      if (!page.metadata.continue) return { items, resourceVersion: page.metadata.resourceVersion };
      from = { continue: page.metadata.continue };
    }
  }

  create<T extends KubeObject>(
    resource: Resource<T>,
    object: NewObject,
    { dryRun = false } = {},
  ): Promise<T> {
    const body = { apiVersion: resource.apiVersion, kind: resource.kind, ...object };
    return this.#call(resource, {
      method: 'POST',
      path: pathOf(resource, object.metadata.namespace) + (dryRun ? DRY_RUN : ''),
      body,
    });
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
      contentType: PATCH_TYPES[options.type ?? 'merge'],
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
    from: { readonly resourceVersion: string; readonly signal: AbortSignal; readonly silenceMs: number },
  ): AsyncGenerator<WatchEvent<T>> {
    const path = queryPath(resource, query, {
      watch: 'true',
      allowWatchBookmarks: 'true',
      resourceVersion: from.resourceVersion,
      timeoutSeconds: String(300 + Math.floor(Math.random() * 300)),
    });
    for await (const line of this.#transport.lines(path, from.signal, from.silenceMs)) {
      const { type, object } = RawEvent.parse(line);
      if (type === 'ERROR') {
        const { code, message } = Status.parse(object);
        throw new ApiError(code, `the API server ended the watch with ${code}: ${message}`);
      }
      const { resourceVersion } = Versioned.parse(object).metadata;
      const deleted = type === 'DELETED';
      yield { resourceVersion, deleted, object: type === 'BOOKMARK' ? undefined : decode(resource, object) };
    }
  }

  close(): void {
    this.#transport.close();
  }

  async #call<T extends KubeObject>(resource: Resource<T>, call: ApiRequest): Promise<T> {
    return decode(resource, await this.#transport.json(call));
  }
}
