import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { testNamespace, useCluster } from '../../lab/fixture.ts';
import { KubeClient } from '../../src/kube/client.ts';
import { NADS } from '../../src/kube/core.ts';
import { loadCredentials } from '../../src/kube/credentials.ts';
import { Informer } from '../../src/kube/informer.ts';
import { silentLog } from '../../src/runtime/log.ts';

const cluster = useCluster();

function clientOf(credentials) {
  const kube = new KubeClient(credentials);
  onTestFinished(() => kube.close());
  return kube;
}

function watchNads(kube, namespace, options = {}) {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const informer = new Informer(kube, NADS, { namespace, log: silentLog, signal: stop.signal, ...options });
  return {
    informer,
    names: () =>
      informer
        .list()
        .map(({ metadata }) => metadata.name)
        .sort(),
  };
}

/** Stands between a client and the API server, and can leave the open connections silent for good. */
async function stallingProxy(credentials) {
  const sockets = [];
  const server = createServer((client) => {
    const upstream = connect(Number(credentials.server.port), credentials.server.hostname);
    for (const socket of [client, upstream]) sockets.push(socket.on('error', () => {}));
    client.pipe(upstream).pipe(client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => (sockets.forEach((socket) => socket.destroy()), void server.close()));
  return {
    credentials: { ...credentials, server: new URL(`https://127.0.0.1:${server.address().port}`) },
    stall: () => sockets.forEach((socket) => socket.unpipe()),
  };
}

test('a watch survives a restart of the API server, and sees a reused name as another object', async () => {
  const ns = await testNamespace(cluster);
  await Promise.all(['kept', 'reused'].map((name) => ns.nad(name)));
  const { informer, names } = watchNads(clientOf(await loadCredentials(cluster.kubeconfig)), ns.name);
  await informer.whenLoaded();
  const seen = [];
  informer.onChange((before, after) => seen.push(`${after ? '+' : '-'}${(after ?? before).metadata.name}`));

  await cluster.stopApiServer();
  await cluster.startApiServer();
  await cluster.api.delete('NetworkAttachmentDefinition', `${ns.name}/reused`);
  await ns.nad('reused');
  await expect.poll(() => seen).toEqual(['-reused', '+reused']);
  expect(names()).toEqual(['kept', 'reused']);
});

test('a watch from an expired resource version lists again', async () => {
  const ns = await testNamespace(cluster);
  const kube = clientOf(await loadCredentials(cluster.kubeconfig));
  // The first list is as old as the cluster, and so older than all that the API server still has.
  const list = kube.list.bind(kube);
  kube.list = async () => ((kube.list = list), { items: [], resourceVersion: '1' });
  await ns.nad('missed');
  const expired = kube.watch(
    NADS,
    {},
    { resourceVersion: '1', signal: new AbortController().signal, silenceMs: 20_000 },
  );
  await expect(expired.next()).rejects.toMatchObject({ status: 410 });
  await expect.poll(watchNads(kube, ns.name).names).toEqual(['missed']);
});

test('a stalled watch is made again, with no new list', async () => {
  const ns = await testNamespace(cluster);
  const proxy = await stallingProxy(await loadCredentials(cluster.kubeconfig));
  const kube = clientOf(proxy.credentials);
  const { informer, names } = watchNads(kube, ns.name, { silenceMs: 1500 });
  await informer.whenLoaded();
  await ns.nad('before');
  await expect.poll(names).toEqual(['before']);
  let lists = 0;
  informer.onListed(() => lists++);
  proxy.stall();
  await ns.nad('after');
  await expect.poll(names).toEqual(['after', 'before']);
  expect(lists).toBe(0);
});

test('a rotated token is used with no restart', async () => {
  const ns = await testNamespace(cluster);
  const folder = mkdtempSync(join(tmpdir(), 'token-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const { server, tls } = await loadCredentials(cluster.kubeconfig);
  const kubeconfig = {
    contexts: [{ name: 'only', context: { cluster: 'c', user: 'u' } }],
    clusters: [{ name: 'c', cluster: { server, 'certificate-authority-data': tls.ca.toString('base64') } }],
    users: [{ name: 'u', user: { tokenFile: 'token' } }],
  };
  writeFileSync(join(folder, 'config'), JSON.stringify(kubeconfig));
  writeFileSync(join(folder, 'token'), 'expired');
  const kube = clientOf(await loadCredentials(join(folder, 'config')));
  await expect(kube.list(NADS, { namespace: ns.name })).rejects.toMatchObject({ status: 401 });

  await ns.nad('visible');
  await cluster.kubectl(
    'create',
    'rolebinding',
    'all',
    '-n',
    ns.name,
    '--clusterrole=cluster-admin',
    `--serviceaccount=${ns.name}:default`,
  );
  const { names } = watchNads(kube, ns.name);
  writeFileSync(join(folder, 'token'), await cluster.kubectl('create', 'token', 'default', '-n', ns.name));
  await expect.poll(names).toEqual(['visible']);
});
