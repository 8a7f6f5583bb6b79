import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { netnsOf } from '../../lab/cluster/layout.ts';
import { DhcpServer } from '../../lab/dhcp.ts';
import { testNamespace, useCluster } from '../../lab/fixture.ts';
import {
  claimsOf,
  eventLines,
  extendWebhookTimeouts,
  placementOf,
  readiness,
  untilKubeletsWatchNodes,
} from './steps.ts';

const cluster = useCluster();
beforeAll(() => extendWebhookTimeouts(cluster));
const { api } = cluster;
const [w1, w2, w3] = ['w1', 'w2', 'w3'].map((name) => cluster.worker(name));
const CARDS = { w1: 'enp5s0', w2: 'eno2', w3: 'ens7' };
const AFTER_HANDSHAKE = { seconds: 30 };

/** The cards have unlike names, and share a MAC prefix and a switch. */
async function plugIn({ name }) {
  const mac = `02:5e:c0:00:00:0${name.at(-1)}`;
  await cluster.switch.sh(
    `ip link add unlike-${name} up master unlike type veth peer name ${CARDS[name]} address ${mac} netns ${netnsOf(name)}`,
  );
}

beforeAll(async () => {
  await cluster.switch.sh('ip link add unlike up type bridge; ip address add 198.18.71.254/24 dev unlike');
  await Promise.all([w1, w2].map(plugIn));
  await cluster.controllersReady();
});
afterAll(() =>
  cluster.switch.sh(
    'for link in unlike-w1 unlike-w2 unlike-w3 unlike; do ip link delete $link || true; done',
  ),
);

const status = async (name) => (await api.get('SecondaryNetwork', name))?.status;
const ownLinks = async (worker) => (await worker.linkNames()).filter((name) => /^sec[-b]/.test(name));

/** Its namespaces are deleted before it is, since it waits for their Pods. */
async function network(name, spec, count = 1) {
  onTestFinished(async () => {
    await api.delete('SecondaryNetwork', name);
    await expect.poll(() => status(name)).toBeUndefined();
    for (const worker of cluster.workers) await expect.poll(() => ownLinks(worker)).toEqual([]);
  });
  const namespaces = await Promise.all(Array.from({ length: count }, () => testNamespace(cluster)));
  const values = namespaces.map((ns) => ns.name);
  const namespaceSelector = {
    matchExpressions: [{ key: 'kubernetes.io/metadata.name', operator: 'In', values }],
  };
  await api.apply({ kind: 'SecondaryNetwork', metadata: { name }, spec: { namespaceSelector, ...spec } });
  expect(await cluster.patchbay(['wait', `network/${name}`, '-n', values[0]])).toMatchObject({ code: 0 });
  return namespaces;
}

test('unlike nodes share one dual-stack network, an edit is made in place or halts, and deletion waits', async () => {
  const ranges = [{ range: '198.18.71.0/25' }, { range: 'fd00:71::/64' }];
  const parent = { macPrefix: '02:5e:c0' };
  const [red, blue] = await network(
    'storage',
    { type: 'Macvlan', parent, ipam: { ranges }, nodeAccess: true },
    2,
  );
  expect(await status('storage')).toMatchObject({
    readyNodes: ['w1', 'w2'],
    notReady: [{ node: 'w3', reason: 'ParentNotFound' }],
  });
  const outside = await testNamespace(cluster);
  const [a, b, c, stranger] = await Promise.all([
    red.startPod('a', { node: 'w1', networks: 'storage' }),
    blue.startPod('b', { node: 'w2', networks: 'storage' }),
    blue.startPod('c', { node: 'w1', networks: 'storage' }),
    outside.startPod('stranger', { node: 'w1' }),
  ]);
  const [ofA, ofB] = [await a.addresses('net1'), await b.addresses('net1')];
  expect([ofA.length, ofB.length]).toEqual([2, 2]);
  for (const address of [...ofA, ...ofB]) {
    const reach = [c.ping(address), w1.ping(address), stranger.ping(address, { seconds: 1 })];
    expect(await Promise.all(reach), address).toEqual([true, true, false]);
  }

  await stranger.setNetworks(`${red.name}/storage`);
  await expect.poll(() => stranger.condition()).toMatchObject({ reason: 'NotAllowed' });
  await outside.nad(
    'storage',
    (await api.get('NetworkAttachmentDefinition', `${red.name}/storage`)).spec.config,
  );
  await stranger.setNetworks('storage');
  await expect
    .poll(async () => (await stranger.condition()).message)
    .toContain('does not select the namespace');

  const labelled = async () =>
    (await api.list('Node', { labelSelector: 'network.patchbay.dev/storage=true' })).map(
      ({ metadata }) => metadata.name,
    );
  await expect.poll(labelled).toEqual(['w1', 'w2']);
  await plugIn(w3);
  await expect.poll(labelled).toEqual(['w1', 'w2', 'w3']);
  await expect.poll(() => status('storage')).toMatchObject({ ready: 3 });
  expect(await w3.ping(ofA[0])).toBe(true);

  const links = () => Promise.all([a, b, c].map((pod) => pod.link('net1')));
  const expected = (await links()).map(({ ifindex }) => ({ ifindex, mtu: 1400 }));
  const routes = [{ dst: '198.18.73.0/24', gw: '198.18.71.126' }];
  await api.patch('SecondaryNetwork', 'storage', { spec: { mtu: 1400, routes } });
  await expect.poll(links).toMatchObject(expected);
  await expect.poll(() => b.routes()).toContainEqual(expect.objectContaining({ dst: routes[0].dst }));
  expect(await b.addresses('net1')).toEqual(ofB);

  await api.patch('SecondaryNetwork', 'storage', { spec: { mtu: 9000 } });
  await expect
    .poll(() => status('storage'))
    .toMatchObject({ outdatedPods: 3, conditions: [{ status: 'False', reason: 'LiveUpdateHalted' }] });
  // One halt holds for both namespaces, so only one of w1's Pods was tried.
  for (const pod of [a, c])
    await expect.poll(() => pod.condition()).toMatchObject({ reason: 'LiveUpdateHalted' });
  const tried = [...(await a.warnings()), ...(await c.warnings())].filter((text) =>
    text.includes('stops here'),
  );
  expect(tried.length).toBeLessThanOrEqual(1);
  expect(await links()).toMatchObject(expected);
  await api.patch('SecondaryNetwork', 'storage', { spec: { mtu: 1400 } });
  await expect
    .poll(() => status('storage'))
    .toMatchObject({ outdatedPods: 0, conditions: [{ status: 'True' }] });

  await api.delete('SecondaryNetwork', 'storage');
  await expect.poll(() => status('storage')).toMatchObject({ conditions: [{ reason: 'InUse' }] });
  expect(await a.ping(ofB[0])).toBe(true);
  await Promise.all([a, b, c].map((pod) => pod.setNetworks(null)));
  await expect.poll(() => status('storage')).toBeUndefined();
  const claims = async () =>
    (await api.list('AddressClaim')).filter(({ spec }) => spec.scope?.endsWith('/storage'));
  await expect.poll(claims).toEqual([]);
});

test("a Bridge network joins Pods, nodes and the wire, and gives the nodes' cards back", async () => {
  const ipam = { ranges: [{ range: '198.18.71.128-198.18.71.200/24' }] };
  const [ns] = await network('vms', {
    type: 'Bridge',
    parent: { macPrefix: '02:5e:c0' },
    ipam,
    nodeAccess: true,
  });
  // One node makes it Ready, while another's new bridge may have no carrier yet.
  await expect.poll(() => status('vms')).toMatchObject({ readyNodes: expect.arrayContaining(['w1', 'w2']) });
  const [a, b] = await Promise.all(['w1', 'w2'].map((node) => ns.startPod(node, { node, networks: 'vms' })));
  const [address] = await b.addresses('net1');
  expect((await a.link('net1')).linkinfo.info_kind).toBe('veth');
  const reach = [a.ping(address), w1.ping(address), w2.ping(address), a.ping('198.18.71.254')];
  expect(await Promise.all(reach)).toEqual([true, true, true, true]);
  await w1.sh(`ip link set ${CARDS.w1} nomaster`);
  await expect.poll(() => a.ping(address)).toBe(true);
});

test('the scheduler puts a Pod on the one node that has its network, where it gets a DHCP lease', async () => {
  await untilKubeletsWatchNodes(cluster);
  await using server = await DhcpServer.start(cluster.switch, { link: 'unlike', subnet: '198.18.74' });
  const [ns] = await network('office', { type: 'Macvlan', parent: { name: CARDS.w2 }, ipam: { dhcp: {} } });
  await api.patch('Namespace', ns.name, { metadata: { labels: { 'patchbay.dev/admission': null } } });
  await expect.poll(() => placementOf(cluster, ns, 'office')).toContain('network.patchbay.dev/office');
  const preference = { matchFields: [{ key: 'metadata.name', operator: 'In', values: ['w1'] }] };
  const nodeAffinity = { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] };
  const pod = await ns.startPod('desk', {
    node: null,
    networks: 'office',
    spec: { affinity: { nodeAffinity } },
  });
  expect(pod.worker.name).toBe('w2');
  await expect
    .poll(() => server.leases().map(({ address }) => `${address}/24`))
    .toEqual(await pod.addresses('net1'));
  expect(await pod.ping('198.18.74.1')).toBe(true);
});

test('of eight Pods three get an address and the next follows a freed one, until their namespace is deselected', async () => {
  const ipam = { ranges: [{ range: '198.18.75.0/24' }], limitPerNamespace: 3 };
  const [greedy, modest] = await network('scarce', { type: 'Macvlan', parent: { name: 'sec0' }, ipam }, 2);
  const [other, ...pods] = await Promise.all([
    modest.startPod('other', { networks: 'scarce' }),
    ...Array.from({ length: 8 }, (_, at) => greedy.startPod(`p${at}`, { node: `w${1 + (at % 3)}` })),
  ]);
  const those = async (holds) => {
    const answers = await Promise.all(pods.map(holds));
    return pods.filter((_, at) => answers[at]);
  };
  const served = () => those(async (pod) => (await pod.linkNames()).includes('net1'));
  const refused = () => those(async (pod) => (await readiness(pod)).includes('at its limit of 3'));
  const counts = async () => [(await served()).length, (await refused()).length];
  await Promise.all(pods.map((pod) => pod.setNetworks('scarce')));
  await expect.poll(counts).toEqual([3, 5]);
  await (await served())[0].setNetworks(null);
  await expect.poll(counts).toEqual([3, 4]);

  // A NAD that is only missing withdraws nothing.
  const { ifindex } = await other.link('net1');
  await api.delete('NetworkAttachmentDefinition', `${modest.name}/scarce`);
  const [loser] = await served();
  const matchLabels = { 'kubernetes.io/metadata.name': modest.name };
  await api.patch('SecondaryNetwork', 'scarce', { spec: { namespaceSelector: { matchLabels } } });
  await expect.poll(async () => (await served()).length).toBe(0);
  await expect.poll(() => eventLines(loser)).toMatch(/NotAllowed: .*does not select the namespace/);
  await expect.poll(() => claimsOf(cluster, loser)).toEqual([]);
  expect(await other.link('net1')).toMatchObject({ ifindex });
});

test('two tenants make networks with one range under their own rights, and never meet', async () => {
  const [shared] = await network('mesh', {
    type: 'Overlay',
    ipam: { ranges: [{ range: '10.201.0.0/24' }] },
    nodeAccess: true,
  });
  const tenants = await Promise.all([shared, await testNamespace(cluster)].map(tenantIn));
  const [one, two] = tenants;
  const [address] = await one.pods[1].addresses('net1');
  await two.pods[1].sh(`ip address flush dev net1; ip address add 10.200.0.222/24 dev net1`);
  const reach = [
    one.pods[0].ping(address, AFTER_HANDSHAKE),
    two.pods[0].ping('10.200.0.222', AFTER_HANDSHAKE),
    one.pods[0].ping('10.200.0.222'),
  ];
  expect(await Promise.all(reach)).toEqual([true, true, false]);
  const peek = await one.kubectl(['get', 'tenantnetworks', '-n', two.ns.name]);
  expect(peek.stderr).toContain('Forbidden');

  // A tenant's choice of name is no one else's problem.
  await two.ns.apply({ kind: 'TenantNetwork', metadata: { name: 'mesh' }, spec: {} });
  expect(await two.patchbay('wait', 'network/mesh')).toMatchObject({ code: 0 });
  const values = tenants.map(({ ns }) => ns.name);
  const matchExpressions = [{ key: 'kubernetes.io/metadata.name', operator: 'In', values }];
  await api.patch('SecondaryNetwork', 'mesh', { spec: { namespaceSelector: { matchExpressions } } });
  await expect
    .poll(async () => (await status('mesh')).conditions)
    .toMatchObject([{ status: 'True', message: expect.stringContaining(`${two.ns.name}/mesh`) }]);

  expect(await one.patchbay('attach', 'w1', 'mesh')).toMatchObject({ code: 0 });
  expect(await w2.ping((await one.pods[0].addresses('net2'))[0], AFTER_HANDSHAKE)).toBe(true);
});

async function tenantIn(ns) {
  const roleRef = { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: 'edit' };
  await ns.apply({
    kind: 'RoleBinding',
    metadata: { name: 'edit' },
    roleRef,
    subjects: [{ kind: 'User', name: ns.name }],
  });
  const flags = ['--as', ns.name, '-n', ns.name];
  const kubectl = (args, stdin?) => cluster.attemptKubectl([...flags, ...args], stdin);
  const patchbay = (...args) => cluster.patchbay([...args, ...flags]);
  const create = (apiVersion, kind, spec) =>
    kubectl(['create', '-f', '-'], JSON.stringify({ apiVersion, kind, metadata: { name: 'private' }, spec }));

  // The authorizer learns of the binding by a watch.
  await expect.poll(() => kubectl(['auth', 'can-i', 'create', 'pods'])).toMatchObject({ code: 0 });
  expect((await create('k8s.cni.cncf.io/v1', 'NetworkAttachmentDefinition', {})).stderr).toContain(
    'Forbidden',
  );
  const ipam = { ranges: [{ range: '10.200.0.0-10.200.0.99/24' }] };
  expect(await create('patchbay.dev/v1alpha1', 'TenantNetwork', { ipam })).toMatchObject({ code: 0 });
  expect(await patchbay('wait', 'network/private')).toMatchObject({ code: 0 });
  const pods = await Promise.all(
    ['w1', 'w2'].map((node) => ns.startPod(node, { node, networks: 'private' })),
  );
  expect((await patchbay('get', 'networks')).stdout).toMatch(/^private +overlay/m);
  return { ns, pods, kubectl, patchbay };
}
