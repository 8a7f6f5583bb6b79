import { once } from 'node:events';
import { request } from 'node:https';
import { expect, onTestFinished, test } from 'vitest';
import { counter } from '../runtime/metrics.ts';
import { certificatesInMemory } from './certificates.ts';
import { AdmissionServer } from './server.ts';
import { openLog } from '../runtime/json-log.ts';

test("an idle connection is kept for longer than the API server's 90 s", async () => {
  const host = '127.0.0.1';
  const end = new AbortController();
  onTestFinished(() => end.abort());
  const server = new AdmissionServer({
    listenConfig: async () => ({ host, port: 0, certificates: certificatesInMemory(host) }),
    validators: [],
    reviews: counter('reviews', 'Reviews.', ['webhook', 'allowed']),
    log: openLog('error'),
    signal: end.signal,
  });
  await new Promise((resolve) => server.onRefresh(resolve, end.signal));
  const { port, caBundle } = server.serving;
  const [response] = await once(request({ host, port, ca: atob(caBundle) }).end(), 'response');
  response.resume();
  expect(Number(/timeout=(\d+)/.exec(response.headers['keep-alive'])[1])).toBeGreaterThan(90);
});
