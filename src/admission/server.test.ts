import { once } from 'node:events';
import { request } from 'node:https';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { certificatesInMemory, renewed } from '../kube/certificates.ts';
import { silentLog } from '../runtime/log.ts';
import { counter } from '../runtime/metrics.ts';
import { AdmissionServer } from './server.ts';

const host = '127.0.0.1';

async function serve(certificates = certificatesInMemory(host)) {
  const end = new AbortController();
  onTestFinished(() => end.abort());
  const server = new AdmissionServer({
    listenConfig: async () => ({ host, port: 0, certificates }),
    validators: [{ name: 'nodes', review: async () => ['w1 lacks the network'] }],
    reviews: counter('reviews', 'Reviews.', ['webhook', 'allowed']),
    log: silentLog,
    signal: end.signal,
  });
  await new Promise((resolve) => server.onRefresh(resolve, end.signal));
  const { port, caBundle, token } = server.serving;
  async function post(path) {
    const call = request({ host, port, path, method: 'POST', ca: atob(caBundle) });
    const [response] = await once(call.end(JSON.stringify({ request: { uid: '1' } })), 'response');
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  }
  return { token, post };
}

test("an idle connection is kept for longer than the API server's 90 s", async () => {
  const { headers } = await (await serve()).post('/');
  expect(Number(/timeout=(\d+)/.exec(headers['keep-alive'])[1])).toBeGreaterThan(90);
});

test('only a caller with the path from the webhook configuration gets a review', async () => {
  const [{ token, post }, other] = [await serve(), await serve()];
  expect((await post(`/nodes/${token}?timeout=5s`)).body).toContain('w1 lacks the network');
  for (const path of ['/nodes', '/nodes/', `/nodes/${other.token}`, `/nodes/${token}0`, `/absent/${token}`])
    expect(await post(path), path).toMatchObject({ status: 404, body: '' });
});

test('the path that is registered works on, after the certificate is renewed', async () => {
  const DAY = 86_400_000;
  const old = renewed([], host, Date.now() - 250 * DAY);
  const before = await serve(async () => old);
  const after = await serve(async () => renewed(old, host, Date.now() - DAY));
  expect(after.token).not.toBe(before.token);
  expect((await after.post(`/nodes/${before.token}`)).status).toBe(200);
});
