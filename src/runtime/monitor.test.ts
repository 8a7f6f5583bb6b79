import { once } from 'node:events';
import { get } from 'node:https';
import { connect, createServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { createSecureContext } from 'node:tls';
import { expect, test } from 'vitest';
import { serveMonitor } from './monitor.ts';
import { selfSigned } from './self-signed.ts';

async function freeAddress() {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return `127.0.0.1:${port}`;
}

test('liveness and readiness fail each on its own', async () => {
  const state = { alive: false, ready: true };
  const address = await freeAddress();
  await serveMonitor({ address, isReady: () => state.ready, isAlive: () => state.alive });
  const probes = () =>
    Promise.all(['healthz', 'readyz'].map(async (path) => (await fetch(`http://${address}/${path}`)).status));
  expect(await probes()).toEqual([503, 200]);
  Object.assign(state, { alive: true, ready: false });
  expect(await probes()).toEqual([200, 503]);
});

async function serveMetrics() {
  const validity = { notBefore: new Date(0), notAfter: new Date(4e12) };
  const pair = selfSigned({ commonName: 'test', host: '127.0.0.1', ...validity });
  const address = await freeAddress();
  await serveMonitor({
    address,
    isReady: () => true,
    metrics: { render: async () => 'up 1\n'.repeat(100_000) },
    secureContext: async () => createSecureContext(pair),
    refusalOf: async (token) => (token === 'good' ? undefined : { status: 403, text: 'no' }),
  });
  async function read(path, headers = {}) {
    const [response] = await once(get(`https://${address}${path}`, { ca: pair.cert, headers }), 'response');
    return [response.statusCode, (await text(response)).match(/^up 1$/gm)?.length ?? 0];
  }
  return { address, read };
}

test('metrics go only to an allowed token, and only over TLS', async () => {
  const { address, read } = await serveMetrics();
  const headers = { authorization: 'Bearer good' };
  expect(await read('/metrics', headers)).toEqual([200, 100_000]);
  expect(await read('/metrics', { authorization: 'Bearer bad' })).toEqual([403, 0]);
  expect(await read('/metrics', { authorization: 'Basic good' })).toEqual([401, 0]);
  expect(await read('/metrics')).toEqual([401, 0]);
  expect(await read('/readyz')).toEqual([200, 0]);
  const plain = await fetch(`http://${address}/metrics`, { headers });
  expect([plain.status, await plain.text()]).toEqual([400, expect.stringContaining('need HTTPS')]);
});

test.for(['', '\x16', '\x16\x03\x01\x00\x05hello', 'GET /heal', 'nonsense\r\n\r\n'])(
  'a caller that sends %j and hangs up is dropped, and the port serves on',
  async (bytes) => {
    const { address, read } = await serveMetrics();
    const [host, port] = address.split(':');
    const socket = connect({ host, port }).on('error', () => {});
    await new Promise((resolve) => socket.end(bytes).resume().on('close', resolve));
    expect(await read('/healthz')).toEqual([200, 0]);
  },
);
