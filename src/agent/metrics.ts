import { once } from 'node:events';
import { createServer } from 'node:http';
import { Fault, messageOf } from '../model/fault.ts';
import type { Metric } from '../model/metrics.ts';

/** prom-client loads with the first scrape, so a node that nobody scrapes does not carry it. */
async function render(metrics: readonly Metric[]): Promise<{ type: string; body: string }> {
  const { default: prom } = await import('prom-client');
  const registry = new prom.Registry();
  for (const { name, help, type, labelNames = [], collect } of metrics) {
    const family = new (type === 'gauge' ? prom.Gauge : prom.Counter)({
      name,
      help,
      labelNames,
      registers: [registry],
    });
    for (const { labels = {}, value } of await collect()) family.inc(labels, value);
  }
  return { type: registry.contentType, body: await registry.metrics() };
}

export async function serveMetrics(
  address: string,
  metrics: readonly Metric[],
  signal: AbortSignal,
): Promise<void> {
  const [, host, port] = /^\[?(.*?)\]?:(\d+)$/.exec(address) ?? [];
  if (port === undefined)
    throw new Fault('InvalidConfig', `--metrics-address ${address} is not HOST:PORT or :PORT`);
  const server = createServer((request, response) => {
    if (request.url?.split('?')[0] !== '/metrics') return void response.writeHead(404).end();
    render(metrics).then(
      ({ type, body }) => response.writeHead(200, { 'content-type': type }).end(body),
      (error: unknown) => response.writeHead(500).end(messageOf(error)),
    );
  });
  await once(server.listen({ host: host || undefined, port: Number(port), signal }), 'listening');
}
