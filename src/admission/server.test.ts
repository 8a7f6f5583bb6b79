import { once } from 'node:events';
import { request } from 'node:https';
import { expect, onTestFinished, test } from 'vitest';
import { counter } from '../runtime/metrics.ts';
import { certificatesInMemory } from './certificates.ts';
import { AdmissionServer } from './server.ts';
import { openLog } from '../runtime/json-log.ts';

test("an idle connection is kept for longer than the API server's 90 s", async () => {
  const [host, end] = ['127.0.0.1', new AbortController()];
  onTestFinished(() => end.abort());
  const server = new AdmissionServer({
    listener: async () => ({ host, port: 0, certificates: certificatesInMemory(host) }),
    validators: [],
    reviews: counter('reviews', 'Reviews.', ['webhook', 'allowed']),
    log: openLog('error'),
    signal: end.signal,
  });
  await new Promise((resolve) => server.onRefresh(resolve, end.signal));
  const { port, trust } = server.serving;
  const [response] = await once(request({ host, port, ca: atob(trust) }).end(), 'response');
  response.resume();
  expect(Number(/timeout=(\d+)/.exec(response.headers['keep-alive'])[1])).toBeGreaterThan(90);
});
