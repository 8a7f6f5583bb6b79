import { Agent as HttpAgent, request as httpRequest } from 'node:http';
import type { AgentOptions, IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { Agent as HttpsAgent, request as httpsRequest } from 'node:https';
import type { Socket } from 'node:net';
import { checkServerIdentity, type ConnectionOptions, createSecureContext } from 'node:tls';
import type { Endpoint, Secrets } from './endpoint.ts';

/** Each has its own connections, so that neither a watch nor a Lease's renewal waits behind a burst of calls. */
const POOLS = {
  calls: { keepAlive: true, maxSockets: 16 },
  urgent: { keepAlive: true },
  /** A watch takes over the connection of its list. */
  watches: { keepAlive: true },
} satisfies Record<string, AgentOptions>;
export type Pool = keyof typeof POOLS;
/** A watch on a connection that has died unnoticed would wait long, so none lies idle for longer than this. */
const WATCH_IDLE_MS = 1000;

export interface Exchange {
  readonly pool: Pool;
  readonly method: string;
  readonly path: string;
  readonly headers: OutgoingHttpHeaders;
  readonly body?: Buffer;
  readonly signal: AbortSignal;
  /** Called once the connection stands and the request is written. */
  readonly onSent?: () => void;
}

/** The connections to one server. New ones are made when the CA or the client's certificate changes. */
export class Connections {
  readonly #endpoint: Endpoint;
  readonly #agents = new Map<Pool, HttpAgent>();
  #tls: { readonly from: Secrets; readonly options: ConnectionOptions } | undefined;

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
  }

  send(exchange: Exchange, secrets: Secrets): Promise<IncomingMessage> {
    const { pool, method, path, body, signal, onSent = () => {} } = exchange;
    const { server } = this.#endpoint;
    const { authorization } = secrets;
    const headers = {
      ...exchange.headers,
      ...(authorization && { authorization }),
      ...(body && { 'content-length': body.length }),
    };
    return new Promise((resolve, reject) => {
      const options = { ...this.#tlsFor(secrets), agent: this.#agentOf(pool), method, path, headers };
      signal.throwIfAborted();
      const request = (server.protocol === 'http:' ? httpRequest : httpsRequest)(server, options, resolve);
      // Given the signal, Node.js would report no abort while the request waits for a connection.
      signal.addEventListener('abort', () => {
        reject(signal.reason);
        request.destroy();
      });
      request
        .on('error', reject)
        // The proxy's refusal would else pass for the server's answer, and its 404 for an empty list.
        .on('proxyConnect', ({ statusCode = 200 }: { statusCode?: number }) => {
          if (statusCode !== 200) reject(new Error(`the proxy answered ${statusCode}`));
        })
        .end(body, onSent);
    });
  }

  /** When one connection has fallen silent, as behind a load balancer that failed over, so have its neighbours. */
  dropIdle(): void {
    for (const { freeSockets } of this.#agents.values())
      for (const socket of Object.values(freeSockets).flat()) socket?.destroy();
  }

  close(): void {
    for (const agent of this.#agents.values()) agent.destroy();
  }

  #agentOf(pool: Pool): HttpAgent {
    const { server, proxy } = this.#endpoint;
    const agent =
      this.#agents.get(pool) ??
      proxy?.(POOLS[pool]) ??
      new (server.protocol === 'http:' ? HttpAgent : HttpsAgent)(POOLS[pool]);
    // Not the `timeout` option, with which a SOCKS agent ends busy connections too.
    if (pool === 'watches' && !this.#agents.has(pool))
      agent.on('free', (socket: Socket) => socket.setTimeout(WATCH_IDLE_MS));
    this.#agents.set(pool, agent);
    return agent;
  }

  #tlsFor(secrets: Secrets): ConnectionOptions {
    const { ca, cert, key } = secrets;
    const last = this.#tls;
    if (last && last.from.ca === ca && last.from.cert === cert && last.from.key === key) return last.options;
    const { server, serverName, insecure } = this.#endpoint;
    const name = serverName ?? server.hostname.replace(/^\[|\]$/g, '');
    try {
      const options: ConnectionOptions = {
        // Given the PEM texts instead, Node parses them for each connection and keys its pool by them.
        // Like Go, it takes an intermediate authority in `ca` as the end of a chain.
        secureContext: createSecureContext({ ca, cert, key, allowPartialTrustChain: true }),
        rejectUnauthorized: !insecure,
        ...(serverName && { servername: serverName }),
        // Through a proxy, Node.js would check an address against the proxy's name.
        checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
      };
      this.#retire();
      this.#tls = { from: secrets, options };
      return options;
    } catch (error) {
      // A certificate and its key are two files, which are not replaced at the same moment.
      if (last) return last.options;
      throw error;
    }
  }

  /** Requests under way finish, and their connections then close. */
  #retire(): void {
    this.dropIdle();
    for (const agent of this.#agents.values()) agent.maxFreeSockets = 0;
    this.#agents.clear();
  }
}
