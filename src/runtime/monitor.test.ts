import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, test } from 'vitest';
import { serveMonitor } from './monitor.ts';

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
