import type { IncomingMessage } from 'node:http';
import { Agent, request } from 'node:https';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { createSecureContext } from 'node:tls';
import { backoff } from '../runtime/backoff.ts';
import { Fault, messageOf } from '../model/fault.ts';
import { counter, type Metrics } from '../runtime/metrics.ts';
import { isObject } from '../model/schema.ts';
import type { Credentials } from './credentials.ts';

/** `status` is 0 where no reply came, in which case a write may or may not have happened. */
export class ApiError extends Fault {
  readonly status: number;
  readonly retryAfterMs: number | undefined;

  constructor(status: number, message: string, retryAfterMs?: number) {
    super(status === 0 || status === 429 || status >= 500 ? 'ApiUnavailable' : 'ApiRefused', message);
    this.status = status;
    this.retryAfterMs = retryAfterMs;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** For `catch`: gives undefined for these statuses, and throws any other error again. */
export function ignoreStatus(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasStatus(error, ...statuses)) throw error;
  };
}

export interface ApiRequest {
  readonly method: 'GET' | 'POST' | 'PATCH' | 'DELETE';
  readonly path: string;
  readonly body?: unknown;
  readonly contentType?: string;
}

const DEADLINE_MS = 10_000;
const ATTEMPTS = 4;

async function errorFrom(response: IncomingMessage): Promise<ApiError> {
  const body = await text(response);
  let message = body.trim().slice(0, 300);
  if (response.headers['content-type']?.startsWith('application/json')) {
    const status: unknown = JSON.parse(body);
    if (isObject(status) && typeof status['message'] === 'string') message = status['message'];
  }
  const status = response.statusCode ?? 0;
  const retryAfterMs = Number(response.headers['retry-after']) * 1000 || undefined;
  return new ApiError(status, `the API server answered ${status}: ${message}`, retryAfterMs);
}

/** HTTP to one API server: kept-alive connections, deadlines, and the retries that are always safe. */
export class Transport {
  readonly #requests = counter(
    'patchbay_api_requests_total',
    'Requests to the API server. Code 0 is no reply.',
    ['method', 'code'],
  );
  #watches = 0;
  readonly #credentials: Credentials;
  readonly #pool: Agent;
  /** Watches hold their connection for minutes, so they must not take the pool's. */
  readonly #streams: Agent;

  constructor(credentials: Credentials) {
    this.#credentials = credentials;
    // Given the PEM texts instead, Node parses them for each connection and keys its pool by them.
    const { ca, cert, key, ...checks } = credentials.tls;
    const tls = { ...checks, secureContext: createSecureContext({ ca, cert, key }) };
    this.#pool = new Agent({ ...tls, keepAlive: true, maxSockets: 16 });
    this.#streams = new Agent(tls);
  }

  async json(call: ApiRequest): Promise<unknown> {
    const reply = await this.text(call);
    try {
      return JSON.parse(reply);
    } catch (error) {
      throw this.#asApiError(error);
    }
  }

  /** A POST is repeated only after a 429, since otherwise it may have been carried out. */
  async text(call: ApiRequest): Promise<string> {
    const deadline = performance.now() + DEADLINE_MS;
    for (let attempt = 1; ; attempt++) {
      // AbortSignal.timeout would outlive the request, and the timers of a burst would all fire at once.
      const timeout = new AbortController();
      const timer = setTimeout(() => timeout.abort(), Math.max(1, deadline - performance.now())).unref();
      try {
        const path = `${call.path}${call.path.includes('?') ? '&' : '?'}timeout=${DEADLINE_MS / 1000}s`;
        return await text(await this.#open({ ...call, path }, this.#pool, timeout.signal));
      } catch (thrown) {
        const error = this.#asApiError(thrown);
        const transient = call.method !== 'POST' && hasStatus(error, 0, 500, 502, 503);
        const wait = error.retryAfterMs ?? backoff(attempt, 25, 1000);
        const retry = error.status === 429 || (transient && attempt < ATTEMPTS);
        if (!retry || performance.now() + wait >= deadline) throw error;
        await sleep(wait);
      } finally {
        clearTimeout(timer);
      }
    }
  }

  /** Yields each line of a response as JSON. Ends when nothing has arrived for `silenceMs`. */
  async *lines(path: string, signal: AbortSignal, silenceMs: number): AsyncGenerator {
    const stop = new AbortController();
    const abort = (): void => stop.abort();
    const silence = setTimeout(abort, silenceMs);
    signal.addEventListener('abort', abort);
    this.#watches++;
    try {
      signal.throwIfAborted();
      const response = await this.#open({ method: 'GET', path }, this.#streams, stop.signal);
      // A host that lost its power sends no reset; TCP keepalives detect that sooner than `silenceMs`.
      response.socket.setKeepAlive(true, 15_000);
      let rest = '';
      for await (const chunk of response.setEncoding('utf8')) {
        silence.refresh();
        const lines = (rest + String(chunk)).split('\n');
        rest = lines.pop() ?? '';
        for (const line of lines) if (line) yield JSON.parse(line);
      }
    } catch (error) {
      if (!stop.signal.aborted) throw this.#asApiError(error);
    } finally {
      this.#watches--;
      clearTimeout(silence);
      signal.removeEventListener('abort', abort);
    }
  }

  expose(metrics: Metrics): void {
    metrics.register(this.#requests);
    metrics.sample({
      name: 'patchbay_api_watches',
      help: 'Open watches.',
      collect: () => [{ value: this.#watches }],
    });
  }

  close(): void {
    this.#pool.destroy();
    this.#streams.destroy();
  }

  #asApiError(error: unknown): ApiError {
    if (error instanceof ApiError) return error;
    const timedOut = error instanceof Error && error.name === 'AbortError';
    const cause = timedOut ? 'no reply in time' : messageOf(error);
    return new ApiError(0, `the API server at ${this.#credentials.server.host} cannot be reached (${cause})`);
  }

  async #open(call: ApiRequest, agent: Agent, signal: AbortSignal): Promise<IncomingMessage> {
    const { server } = this.#credentials;
    const token = this.#credentials.token();
    const body = call.body === undefined ? undefined : Buffer.from(JSON.stringify(call.body));
    const headers = {
      accept: 'application/json',
      'user-agent': 'patchbay',
      ...(token && { authorization: `Bearer ${token}` }),
      ...(body && { 'content-type': call.contentType ?? 'application/json', 'content-length': body.length }),
    };
    const method = agent === this.#streams ? 'WATCH' : call.method;
    const path = server.pathname.replace(/\/$/, '') + call.path;
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(server, { method: call.method, path, headers, agent, signal }, resolve)
        .on('error', reject)
        .end(body);
    }).catch((error: unknown) => {
      this.#requests.inc({ method, code: '0' });
      throw error;
    });
    this.#requests.inc({ method, code: String(response.statusCode) });
    if ((response.statusCode ?? 0) >= 300) throw await errorFrom(response);
    return response;
  }
}
