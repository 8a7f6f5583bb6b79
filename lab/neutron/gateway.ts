import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import { createServer, type Server } from 'node:https';
import { text } from 'node:stream/consumers';
import { pki } from '../cluster/pki.ts';
import { KEYSTONE_URL, NEUTRON_URL } from './config.ts';

export interface Call {
  /** Such as `POST /network/v2.0/ports`, with the query. */
  readonly line: string;
  readonly body: string;
  readonly token: string | undefined;
  /** Set once the real service has answered. */
  status?: number;
}

export interface Reply {
  readonly status: number;
  readonly body: string;
  readonly headers?: Record<string, string>;
}

/** `forward` makes the real call. Undefined, or a throw, cuts the client's connection. */
export type Interceptor = (call: Call, forward: () => Promise<Reply>) => Promise<Reply | undefined>;

const PASSED_ON = ['content-type', 'x-auth-token', 'x-subject-token', 'if-match'];
const passThrough: Interceptor = (_, forward) => forward();

async function forward(request: IncomingMessage, call: Call): Promise<Reply> {
  const [, service, path = ''] = /^\/(identity|network)(\/.*)$/.exec(request.url ?? '') ?? [];
  if (!service) return { status: 404, body: '' };
  const headers = Object.entries(request.headers).filter(([name]) => PASSED_ON.includes(name));
  const reply = await fetch((service === 'identity' ? KEYSTONE_URL : NEUTRON_URL) + path, {
    method: request.method,
    headers: [
      ...headers.map(([name, value]): [string, string] => [name, String(value)]),
      ['connection', 'close'],
    ],
    body: call.body || null,
  });
  call.status = reply.status;
  const kept = [...reply.headers].filter(([name]) => PASSED_ON.includes(name));
  return { status: reply.status, body: await reply.text(), headers: Object.fromEntries(kept) };
}

/** The cloud's TLS front, under the lab's own authority: `/identity` and `/network`. Tests put faults in here. */
export class Gateway implements Disposable {
  readonly ca = readFileSync(pki('ca.crt'), 'utf8');
  readonly calls: Call[] = [];
  intercept = passThrough;
  readonly #server: Server;

  private constructor() {
    const tls = { cert: readFileSync(pki('apiserver.crt')), key: readFileSync(pki('apiserver.key')) };
    this.#server = createServer(tls, (request, response) => {
      this.#answer(request).then(
        (reply) =>
          reply ? response.writeHead(reply.status, reply.headers).end(reply.body) : response.destroy(),
        () => response.destroy(),
      );
    });
  }

  static async start(): Promise<Gateway> {
    const gateway = new Gateway();
    await once(gateway.#server.listen(0, '127.0.0.1'), 'listening');
    return gateway;
  }

  get url(): string {
    const address = this.#server.address();
    return `https://127.0.0.1:${typeof address === 'object' ? address?.port : ''}`;
  }

  /** Ends any fault, and forgets the calls so far. */
  reset(): void {
    this.intercept = passThrough;
    this.calls.length = 0;
  }

  [Symbol.dispose](): void {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  async #answer(request: IncomingMessage): Promise<Reply | undefined> {
    const token = request.headers['x-auth-token']?.toString();
    const call = { line: `${request.method} ${request.url}`, body: await text(request), token };
    this.calls.push(call);
    return this.intercept(call, () => forward(request, call));
  }
}
