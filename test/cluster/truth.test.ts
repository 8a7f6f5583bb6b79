// Plants each fault that a Pod's link can have, and asserts that every place which tells of it names the same cause.
import { describe, expect, onTestFinished, test } from 'vitest';
import { useCluster, useNamespace } from '../../lab/fixture.ts';
import { eventLines, macvlan, makeParent, pool, readiness, STATIC, statusNames } from './steps.ts';

const cluster = useCluster();
const ns = useNamespace(cluster);
const [w1, w2, w3] = cluster.workers;
const LIVE = { 'patchbay.dev/live-update': 'true' };

async function json(...args) {
  const { code, stdout } = await cluster.patchbay([...args, '-n', ns.name, '-o', 'json']);
  return { code, ...JSON.parse(stdout) };
}

/** Its exit code, and what it has to say of this file's Pods and networks. */
async function doctor() {
  const { code, checks } = await json('doctor');
  const own = checks.filter(({ result, message }) => result !== 'ok' && message.includes(ns.name));
  return { code, said: own.map(({ result, message }) => `${result}: ${message}`).join('\n') };
}

const recordOf = async (pod) =>
  (await cluster.api.get('PodAttachment', `${ns.name}/${pod.uid}.${pod.worker.name}`))?.status;
const reasonsOf = async (pod) => (await recordOf(pod))?.attachments.map(({ reason }) => reason);

/** `entries` has each interface's reason and a part of its cause. */
async function expectAllToSay(pod, status, entries) {
  const reasons = entries.map(([reason]) => reason);
  await expect.poll(() => reasonsOf(pod), { timeout: 30_000 }).toEqual(reasons);
  const [condition, explained, listed, { said }] = await Promise.all([
    readiness(pod),
    json('explain', pod.key),
    json('get', 'attachments', pod.key),
    doctor(),
  ]);
  expect(condition).toMatch(new RegExp(`^${status} ${reasons[0]}: `));
  expect(listed.items.map((row) => row.status)).toEqual(reasons);
  expect(explained.code).toBe(status === 'True' ? 0 : 1);
  const causes = [...explained.causes.map(({ reason, cause }) => `${reason}: ${cause}`), ...explained.notes];
  for (const [reason, cause] of entries) {
    const named = new RegExp(`${reason}: [^|\\n]*${cause}`);
    expect(condition).toContain(cause);
    expect(causes.join('\n')).toMatch(named);
    expect(said).toMatch(named);
  }
}

async function start(name, node, networks) {
  const pod = await ns.startPod(name, { node, networks });
  onTestFinished(() => pod.discard());
  return pod;
}

async function ownParent(worker, name) {
  await makeParent(worker, name);
  onTestFinished(() => worker.sh(`ip link del ${name}`));
}

/** Gives each state of the Pod's condition since this call, also one that a poll could miss. */
async function followReadiness({ name }) {
  // With no version, the server ends the watch if its cache is behind an etcd that reports no progress.
  const watch = await cluster.api.stream(
    `/api/v1/namespaces/${ns.name}/pods?watch=1&resourceVersion=0&fieldSelector=metadata.name=${name}`,
  );
  onTestFinished(() => void watch.destroy());
  let text = '';
  watch.setEncoding('utf8').on('data', (chunk) => (text += chunk));
  return () =>
    text
      .split('\n')
      .slice(0, -1)
      .flatMap((line) => JSON.parse(line).object.status.conditions)
      .filter(({ type }) => type === 'patchbay.dev/NetworksReady')
      .map(({ status, reason, message }) => `${status} ${reason}: ${message}`);
}

const untilAttached = (...pods) =>
  expect
    .poll(() => Promise.all(pods.map(readiness)))
    .toEqual(pods.map(() => 'True Attached: every network is attached'));

test('a healthy cluster raises no alarm', async () => {
  await cluster.switch.sh('ip address add 198.18.170.1/24 dev sec noprefixroute');
  onTestFinished(() => cluster.switch.sh('ip address del 198.18.170.1/24 dev sec'));
  await ns.nad('lan', macvlan(pool('198.18.170.0/24', { gateway: '198.18.170.1' })));
  const ipam = { type: 'host-local', subnet: '198.18.171.0/24' };
  await ns.nad('local', { type: 'bridge', bridge: 'br-truth', isGateway: true, ipam });
  const networks = [{ name: 'lan' }, { name: 'local', 'default-route': [] }];
  const pods = await Promise.all([start('well-1', 'w1', networks), start('well-2', 'w2', networks)]);
  await untilAttached(...pods);
  expect(await pods[0].addresses('net2')).toEqual(await pods[1].addresses('net2'));
  // The agent has then looked for the gateway.
  await expect.poll(() => pods[0].exec(['ip', 'neigh', 'show', '198.18.171.1'])).toContain('REACHABLE');
  expect(await doctor()).toEqual({ code: 0, said: '' });
  expect(await json('explain', 'well-1')).toMatchObject({ code: 0, causes: [], notes: [] });
  const warnings = (await Promise.all(pods.map((pod) => pod.warnings()))).flat();
  expect(warnings.filter((line) => !line.startsWith('MissingClusterDNS'))).toEqual([]);
});

test('a dead cable is LinkDown on native and executed links, and a flapping one costs few writes', async () => {
  await ownParent(w1, 'cable0');
  await ns.nad('native', macvlan(pool('198.18.172.0/24'), { master: 'cable0' }));
  await ns.nad('executed', macvlan(undefined, { master: 'cable0' }), { 'patchbay.dev/native': 'false' });
  const pod = await start('cabled', 'w1', 'native,executed');
  await untilAttached(pod);
  const indexes = async () => (await pod.links()).map(({ ifindex }) => ifindex);
  const before = await indexes();
  const down = ['LinkDown', 'parent link "cable0" has no carrier'];
  await w1.sh('ip link set cable0p down');
  await expectAllToSay(pod, 'False', [down, down]);
  expect((await recordOf(pod)).attachments[0]).toMatchObject({
    ready: false,
    addresses: await pod.addresses('net1'),
  });
  await w1.sh('ip link set cable0p up');
  await untilAttached(pod);
  await expect.poll(() => reasonsOf(pod)).toEqual(['Attached', 'Attached']);

  const writes = async () =>
    (await cluster.api.get('PodAttachment', `${ns.name}/${pod.uid}.w1`)).metadata.generation;
  await w1.sh('ip link set cable0 down');
  await expect.poll(() => reasonsOf(pod)).toEqual(['LinkDown', 'LinkDown']);
  const earlier = await writes();
  await w1.sh(
    'for n in $(seq 20); do ip link set cable0 down; sleep 0.05; ip link set cable0 up; sleep 0.05; done',
  );
  await untilAttached(pod);
  await expect.poll(() => reasonsOf(pod)).toEqual(['Attached', 'Attached']);
  // Of 40 changes. A pause of a second between two ends the hold-down, and rightly costs up to four of the writes.
  expect((await writes()) - earlier).toBeLessThanOrEqual(6);
  expect([await indexes(), await eventLines(pod)]).toEqual([before, expect.not.stringContaining('Repair')]);
});

test('a hung wireguard-go is LinkDown until it has been replaced', async () => {
  await ns.nad('mesh', { type: 'patchbay', driver: 'overlay', ipam: pool('198.18.173.0/24') });
  const [near, far] = await Promise.all([start('near', 'w2', 'mesh'), start('far', 'w3', 'mesh')]);
  await untilAttached(near, far);
  const { ifindex } = await near.link('net1');
  const pid = /"wireguard-go",pid=(\d+)/.exec(await w2.exec(['ss', '-Hulpn']))?.[1];
  const states = await followReadiness(near);
  await w2.sh(`kill -STOP ${pid}`);
  await expect
    .poll(states)
    .toContainEqual(expect.stringMatching(/^False LinkDown: .*wireguard-go does not answer/));
  await untilAttached(near);
  const [address] = await far.addresses('net1');
  await expect.poll(() => near.ping(address.split('/')[0])).toBe(true);
  expect((await near.link('net1')).ifindex).toBe(ifindex);
});

test('an overlay whose other nodes fall silent says so everywhere, and its Pods stay ready', async () => {
  const ipam = { ranges: [{ range: '198.18.177.0/24' }] };
  await ns.apply({ kind: 'TenantNetwork', metadata: { name: 'tenant' }, spec: { ipam } });
  await cluster.patchbay(['wait', 'network/tenant', '-n', ns.name]);
  const [near, far] = await Promise.all([start('here', 'w1', 'tenant'), start('there', 'w2', 'tenant')]);
  await expect.poll(() => json('check', 'here', 'there')).toMatchObject({ code: 0 });
  const [address] = await far.addresses('net1');
  const pings = near.spawn(['ping', '-q', address.split('/')[0]]);
  onTestFinished(() => pings.stop());
  const chains = ['input', 'output'].map(
    (hook) => `chain ${hook} { type filter hook ${hook} priority 0; meta l4proto udp drop; };`,
  );
  await w2.exec(['nft', `table inet truth { ${chains.join(' ')} }`]);
  onTestFinished(() => w2.exec(['nft', 'add table inet truth; delete table inet truth']));
  expect(await json('check', 'here', 'there')).toMatchObject({ code: 1, reason: 'NoHandshake' });
  // The agent looks every 5 s, and a peer has 15 s to answer.
  await expect.poll(() => reasonsOf(near), { timeout: 45_000 }).toEqual(['PeersUnreachable']);
  const silent = [['PeersUnreachable', 'other nodes answers']];
  await expectAllToSay(near, 'True', silent);
  await expectAllToSay(await start('late', 'w1', 'tenant'), 'True', silent);
  await w2.exec(['nft', 'delete table inet truth']);
  await untilAttached(near, far);
});

describe('with all else well', () => {
  test('a dead gateway, a deleted network and a halted update each show with their cause', async () => {
    const updated = (master) => ns.nad('updated', macvlan(undefined, { master }), LIVE);
    await Promise.all([updated('sec0'), ns.nad('routed', macvlan(STATIC)), ns.nad('doomed', macvlan())]);
    const routed = { name: 'routed', ips: ['198.18.174.2/24'], 'default-route': ['198.18.174.1'] };
    const pod = await start('remarked', 'w3', [{ name: 'updated' }, routed, { name: 'doomed' }]);
    await cluster.api.delete('NetworkAttachmentDefinition', `${ns.name}/doomed`);
    await updated('absent0');
    await expectAllToSay(pod, 'True', [
      ['LiveUpdateHalted', '"absent0" is not on this node'],
      ['GatewayUnreachable', '198.18.174.1 does not answer'],
      ['Outdated', 'has been deleted'],
    ]);
    const { items } = await json('get', 'networks');
    expect(items.find(({ name }) => name === 'updated')).toMatchObject({ attachments: 1, outdated: 1 });
    const events = await cluster.api.list('Event', {
      namespace: ns.name,
      fieldSelector: 'involvedObject.name=updated',
    });
    expect(events).toMatchObject([{ reason: 'LiveUpdateHalted' }]);
  });

  test('each failing entry keeps its own reason', async () => {
    await ns.nad('stray', macvlan(undefined, { master: 'nowhere0' }));
    await ns.nad('foreign', { type: 'not-installed' });
    const pod = await start('failing', 'w1');
    await pod.setNetworks('stray,foreign');
    await expectAllToSay(pod, 'False', [
      ['LinkNotFound', 'nowhere0'],
      ['PluginFailed', 'not-installed'],
    ]);
  });

  test('doctor fails for one address on two Pods, and warns of two MTUs and of a parent that is down', async () => {
    await Promise.all([ownParent(w1, 'wide0'), ownParent(w2, 'wide0'), ownParent(w3, 'wide0')]);
    await Promise.all([w1.sh('ip link set wide0 mtu 9000'), w3.sh('ip link set wide0 down')]);
    await ns.nad('wide', macvlan(STATIC, { master: 'wide0' }));
    await ns.nad('fixed', macvlan(STATIC));
    // The nodes' `wide0` have no wire between them, so only on `sec0` does a probe find the other Pod.
    const networks = [
      { name: 'wide', ips: ['198.18.175.1/24'] },
      { name: 'fixed', ips: ['198.18.176.1/24'] },
    ];
    const first = await start('first', 'w1', networks);
    await untilAttached(first);
    const second = await start('second', 'w2', networks);
    await expect.poll(() => readiness(second)).toMatch(/^False AddressConflict: net2/);
    // The condition does not wait for the probe of net1, as `network-status` does.
    await expect.poll(() => statusNames(second)).toEqual(['eth0', 'net1', 'net2']);
    await expect
      .poll(async () => (await doctor()).said)
      .toMatch(/warning: \S+\/wide: not on w3: LinkDown: parent link "wide0" is down/);
    const { code, said } = await doctor();
    const both = (link) => `${first.key} (${link} on w1) and ${second.key} (${link} on w2)`;
    expect(code).toBe(1);
    expect(said).toContain(`failure: 198.18.175.1 is given to ${both('net1')}`);
    expect(said).toContain(`failure: 198.18.176.1 is given to ${both('net2')}`);
    expect(said).toMatch(/warning: \S+\/wide has the MTU 9000 in \S+\/first .* 1500 in \S+\/second/);
  });
});
