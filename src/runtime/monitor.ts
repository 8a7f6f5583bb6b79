// What Prometheus and the kubelet's probes ask of either role.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Fault } from '../model/fault.ts';
import type { Metrics } from './metrics.ts';

export interface Monitor {
  /** `HOST:PORT` or `:PORT`. */
  readonly address: string;
  readonly metrics: Metrics;
  readonly isReady: () => boolean;
  /** False has the kubelet restart the process. An event loop that is blocked fails the probe by not answering. */
  readonly isAlive?: () => boolean;
  /** Lets two replicas on one node have the same port. */
  readonly shared?: boolean;
}

export async function serveMonitor({
  address,
  metrics,
  isReady,
  isAlive = () => true,
  shared,
}: Monitor): Promise<void> {
  const [, host, port] = /^\[?(.*?)\]?:(\d+)$/.exec(address) ?? [];
  if (port === undefined)
    throw new Fault('InvalidConfig', `--metrics-address ${address} is not HOST:PORT or :PORT`);
  const server = createServer((request, response) => {
    const path = request.url?.split('?')[0];
    if (path === '/metrics') {
      response.setHeader('content-type', 'text/plain; version=0.0.4; charset=utf-8');
      void metrics.render().then((text) => response.end(text));
    } else if (path === '/healthz' || path === '/readyz') {
      response.writeHead((path === '/healthz' ? isAlive() : isReady()) ? 200 : 503).end();
    } else response.writeHead(404).end();
  });
  const options = { host: host || undefined, port: Number(port), reusePort: shared };
  await once(server.listen(options).unref(), 'listening');
}
