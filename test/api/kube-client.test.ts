import { writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import * as z from 'zod';
import { testNamespace, useCluster } from '../../lab/fixture.ts';
import { KubeClient } from '../../src/kube/client.ts';
import { NADS } from '../../src/kube/core.ts';
import { loadCredentials } from '../../src/kube/credentials.ts';
import { Informer } from '../../src/kube/informer.ts';
import { NamespaceTerminating } from '../../src/kube/transport.ts';
import { silentLog } from '../../src/runtime/log.ts';
import {
  base64,
  frontOf,
  issue,
  kubeconfigFor,
  listening,
  pem,
  testFolder,
  writeKubeconfig,
} from './front.ts';

const cluster = useCluster();

function clientOf(credentials) {
  const kube = new KubeClient(credentials);
  onTestFinished(() => kube.close());
  return kube;
}

const clientFor = async (kubeconfig) => clientOf(await loadCredentials(kubeconfig));

function watchNads(kube, namespace, options = {}, resource = NADS) {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const informer = new Informer(kube, resource, {
    namespace,
    log: silentLog,
    signal: stop.signal,
    ...options,
  });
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
  const { port } = await listening(server);
  onTestFinished(() => sockets.forEach((socket) => socket.destroy()));
  return {
    credentials: { ...credentials, server: new URL(`https://127.0.0.1:${port}`) },
    stall: () => sockets.forEach((socket) => socket.unpipe()),
  };
}

test('a refusal in a namespace that is being deleted is told from others', async () => {
  const ns = await testNamespace(cluster);
  const kube = await clientFor(cluster.kubeconfig);
  const nad = (name) => ({ metadata: { namespace: ns.name, name }, spec: {} });
  const refusalOf = (name) => kube.dryRunCreate(NADS, nad(name)).catch((error) => error);
  expect(await refusalOf('No Name')).toMatchObject({ status: 422 });
  expect(await refusalOf('No Name')).not.toBeInstanceOf(NamespaceTerminating);
  await ns.delete();
  await expect.poll(() => refusalOf('late')).toBeInstanceOf(NamespaceTerminating);
});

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
  // The longer the restart took, the longer the watch waits: up to 30 s.
  await expect.poll(() => seen, { timeout: 60_000 }).toEqual(['-reused', '+reused']);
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
  const list = vi.spyOn(kube, 'list');
  proxy.stall();
  await ns.nad('after');
  await expect.poll(names).toEqual(['after', 'before']);
  expect(list).not.toHaveBeenCalled();
});

test('a watch takes over the connection of its list, and one that is left over is closed', async () => {
  const front = await frontOf(cluster);
  const sockets = [];
  front.server.keepAliveTimeout = 0;
  front.server.on('connection', (socket) => sockets.push(socket));
  const kube = await clientFor(front.kubeconfig);
  const { informer } = watchNads(kube, 'default');
  await expect.poll(() => informer.watching).toBe(true);
  await kube.list(NADS, { thenWatch: true });
  await expect.poll(() => sockets.map(({ destroyed }) => destroyed)).toEqual([false, true]);
});

test('a rotated token is used with no restart', async () => {
  const ns = await testNamespace(cluster);
  const folder = testFolder();
  const server = { server: cluster.handle.server, 'certificate-authority-data': base64(pem('ca.crt')) };
  writeKubeconfig(kubeconfigFor(server, { tokenFile: 'token' }), join(folder, 'config'));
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

test('an intermediate authority is trusted for what it signed, and for nothing else under its root', async () => {
  const root = await issue('root');
  const [own, other] = await Promise.all(
    ['own', 'other'].map((name) => issue(name, { signer: root, authority: true })),
  );
  const { cert, key } = await issue('server', { signer: own });
  const front = await frontOf(cluster, { cert: cert + own.cert, key });
  const version = async ({ certFile }) => {
    const file = writeKubeconfig(kubeconfigFor({ server: front.address, 'certificate-authority': certFile }));
    return (await clientFor(file)).read('/version');
  };
  expect(await version(own)).toContain('gitVersion');
  await expect(version(other)).rejects.toThrow('issuer certificate');
});

test('a watch goes on through a rotation of the CA', async () => {
  const ns = await testNamespace(cluster);
  const front = await frontOf(cluster);
  const ca = join(testFolder(), 'ca.crt');
  writeFileSync(ca, pem('ca.crt'));
  const file = writeKubeconfig(kubeconfigFor({ server: front.address, 'certificate-authority': ca }));
  const { informer, names } = watchNads(await clientFor(file), ns.name);
  await informer.whenLoaded();

  const next = await issue('next');
  front.server.setSecureContext(await issue('server', { signer: next }));
  front.cut();
  await ns.nad('after');
  writeFileSync(ca, next.cert);
  await expect.poll(names).toEqual(['after']);
});

test('a rotated client certificate replaces the open connections, once its key is there too', async () => {
  const folder = testFolder();
  const install = (user, ending) => writeFileSync(join(folder, ending), pem(`${user}.${ending}`));
  for (const ending of ['crt', 'key']) install('kube-proxy', ending);
  const server = { server: cluster.handle.server, 'certificate-authority-data': base64(pem('ca.crt')) };
  const config = kubeconfigFor(server, { 'client-certificate': 'crt', 'client-key': 'key' });
  const kube = await clientFor(writeKubeconfig(config, join(folder, 'config')));
  const whoAmI = async () =>
    (await kube.post('/apis/authentication.k8s.io/v1/selfsubjectreviews', {})).status.userInfo.username;
  expect(await whoAmI()).toBe('system:kube-proxy');
  install('admin', 'crt');
  expect(await whoAmI()).toBe('system:kube-proxy');
  install('admin', 'key');
  expect(await whoAmI()).toBe('admin');
});

test('a large list is compressed, and may take longer than an ordinary call', async () => {
  const ns = await testNamespace(cluster);
  await Promise.all(['a', 'b'].map((name) => ns.nad(name, { type: 'bridge', note: 'é'.repeat(50_000) })));
  const front = await frontOf(cluster);
  const kube = await clientFor(front.kubeconfig);
  // The list is let through only when a call that began after it has run out of time.
  const held = new Promise((resolve) => {
    front.intercept = (call, _, forward) => call.query.has('limit') && resolve(forward);
  });
  const listing = kube.list(NADS, { namespace: ns.name });
  const forward = await held;
  await expect(kube.get(NADS, { namespace: ns.name, name: 'a' })).rejects.toThrow('no reply in time');
  forward();
  const notes = (await listing).items.map(({ spec }) => JSON.parse(spec.config).note);
  expect(notes).toEqual(Array(2).fill('é'.repeat(50_000)));
  expect(front.calls[0].encoding).toBe('gzip');
});

test('a watch that is cut and then throttled waits as it is told, and resumes with no list', async () => {
  const ns = await testNamespace(cluster);
  const front = await frontOf(cluster);
  const { informer, names } = watchNads(await clientFor(front.kubeconfig), ns.name);
  await ns.nad('before');
  await expect.poll(() => front.calls.some(({ watch, status }) => watch && status === 200)).toBe(true);
  let resyncs = 0;
  informer.onListed(() => resyncs++);
  front.calls.length = 0;
  front.intercept = ({ watch }, response, forward) =>
    watch && front.calls.filter((call) => call.watch).length === 1
      ? response.writeHead(429, { 'retry-after': 2 }).end()
      : forward();
  front.cut();
  await ns.nad('after');
  await expect.poll(names).toEqual(['after', 'before']);
  expect(front.calls.map(({ watch }) => watch)).toEqual([true, true]);
  expect(front.calls[1].at - front.calls[0].at).toBeGreaterThan(2000);
  expect(resyncs).toBe(1);
});

test('an object that cannot be read is named, stops no other, and does not look deleted', async () => {
  const ns = await testNamespace(cluster);
  const spec = z.object({ config: z.string().regex(/bridge/) });
  const strict = { ...NADS, schema: NADS.schema.extend({ spec }) };
  const apply = (name, type) => ns.nad(name, { type });
  await Promise.all([apply('bad', 'vlan'), apply('edited', 'bridge')]);
  const kube = await clientFor(cluster.kubeconfig);
  const causes = [];
  const log = { ...silentLog, warn: ({ cause }) => causes.push(cause) };
  const { informer, names } = watchNads(kube, ns.name, { log }, strict);
  await expect.poll(names).toEqual(['edited']);
  const named = `NetworkAttachmentDefinition ${ns.name}/bad cannot be read: spec.config`;
  expect(causes).toContainEqual(expect.stringContaining(named));
  await expect(kube.list(strict, { namespace: ns.name })).rejects.toThrow(named);

  const unreadable = () =>
    ['bad', 'edited'].filter((name) => informer.isUnreadable({ namespace: ns.name, name }));
  await apply('edited', 'vlan');
  await apply('later', 'bridge');
  await expect.poll(names).toEqual(['edited', 'later']);
  expect(unreadable()).toEqual(['bad', 'edited']);

  await cluster.api.delete('NetworkAttachmentDefinition', `${ns.name}/edited`);
  await apply('bad', 'bridge');
  await expect.poll(names).toEqual(['bad', 'later']);
  expect(unreadable()).toEqual([]);
});

test('a command that shows objects names one that it cannot read, and one that acts on them stops', async () => {
  const ns = await testNamespace(cluster);
  await ns.nad('good', { type: 'bridge' });
  const list = JSON.parse(await cluster.api.request('GET', `/apis/${NADS.apiVersion}/${NADS.plural}`));
  list.items.unshift({ metadata: { ...list.items[0].metadata, name: 'bad' }, spec: { config: {} } });
  const front = await frontOf(cluster);
  front.intercept = ({ url }, response, forward) =>
    url.includes(NADS.plural) ? response.end(JSON.stringify(list)) : forward();
  const run = (...args) => cluster.patchbay(['--kubeconfig', front.kubeconfig, ...args]);
  const stderr = expect.stringContaining('/bad cannot be read: spec.config');
  expect(await run('get', 'networks', '-A')).toEqual({
    code: 0,
    stdout: expect.stringContaining('good'),
    stderr,
  });
  expect(await run('export')).toMatchObject({ code: 1, stderr });
});
