// What Prometheus and the kubelet's probes ask of either role.
import { once } from 'node:events';
import { createServer as createHttpServer, type IncomingMessage } from 'node:http';
import { createServer, type Socket } from 'node:net';
import { type SecureContext, TLSSocket } from 'node:tls';
import { Fault } from '../model/fault.ts';
import type { Metrics } from './metrics.ts';

export interface Reply {
  readonly status: number;
  readonly text: string;
}

export interface Monitor {
  /** `HOST:PORT` or `:PORT`. */
  readonly address: string;
  readonly metrics: Metrics;
  /** Called for each TLS connection. */
  readonly secureContext: () => Promise<SecureContext>;
  /** Why this bearer token may not read the metrics, or undefined if it may. */
  readonly refusalOf: (token: string) => Promise<Reply | undefined>;
  readonly isReady: () => boolean;
  /** False has the kubelet restart the process. An event loop that is blocked fails the probe by not answering. */
  readonly isAlive?: () => boolean;
  /** Lets two replicas on one node have the same port. */
  readonly shared?: boolean;
}

/** The first byte of a ClientHello. No HTTP method starts with it. */
const TLS_HANDSHAKE = 0x16;
/** A connection carries one request, so this bounds what a silent or slow caller holds. */
const CONNECTION_MS = 30_000;

async function replyTo({ url, socket, headers }: IncomingMessage, monitor: Monitor): Promise<Reply> {
  const { metrics, refusalOf, isReady, isAlive = () => true } = monitor;
  const path = url?.split('?')[0];
  if (path === '/healthz' || path === '/readyz')
    return { status: (path === '/healthz' ? isAlive() : isReady()) ? 200 : 503, text: '' };
  if (path !== '/metrics') return { status: 404, text: '' };
  if (!(socket instanceof TLSSocket))
    return { status: 400, text: 'metrics need HTTPS on this port, and a bearer token\n' };
  const [, token] = /^Bearer +(\S+)$/i.exec(headers.authorization ?? '') ?? [];
  if (!token) return { status: 401, text: 'metrics need a bearer token that may get /metrics\n' };
  return (await refusalOf(token)) ?? { status: 200, text: await metrics.render() };
}

/** Waits for the caller's first bytes, and wraps the socket in TLS if they ask for that. */
async function negotiate(socket: Socket, { secureContext }: Monitor): Promise<Socket> {
  await once(socket, 'readable');
  const first: unknown = socket.read();
  if (!Buffer.isBuffer(first)) throw new Error('the caller sent nothing');
  socket.unshift(first);
  if (first[0] !== TLS_HANDSHAKE) return socket;
  return new TLSSocket(socket, { isServer: true, secureContext: await secureContext() });
}

/** One port speaks both HTTP and HTTPS, so that the probes depend on neither a certificate nor the API server. */
export async function serveMonitor(monitor: Monitor): Promise<void> {
  const { address, shared } = monitor;
  const [, host, port] = /^\[?(.*?)\]?:(\d+)$/.exec(address) ?? [];
  if (port === undefined)
    throw new Fault('InvalidConfig', `--metrics-address ${address} is not HOST:PORT or :PORT`);
  const http = createHttpServer((request, response) => {
    const send = ({ status, text }: Reply): unknown =>
      response
        .writeHead(status, {
          connection: 'close',
          'content-type': 'text/plain; version=0.0.4; charset=utf-8',
          ...(status === 401 && { 'www-authenticate': 'Bearer' }),
        })
        .end(text);
    replyTo(request, monitor).then(send, () => send({ status: 500, text: '' }));
  });
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    const drop = (): unknown => socket.destroy();
    const deadline = setTimeout(drop, CONNECTION_MS).unref();
    socket.on('error', drop).on('close', () => clearTimeout(deadline));
    negotiate(socket, monitor).then((stream) => http.emit('connection', stream), drop);
  });
  const options = { host: host || undefined, port: Number(port), reusePort: shared };
  await once(server.listen(options).unref(), 'listening');
}
