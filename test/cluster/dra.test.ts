// Claims under the real scheduler and kubelet. The card is one end of a veth pair.
import { readdirSync } from 'node:fs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { offerDevices } from '../../lab/device-plugin.ts';
import { deviceClass, DRIVER, oneCard, published, serveIdleDriver, sliceOf } from '../../lab/dra.ts';
import { testNamespace, useCluster } from '../../lab/fixture.ts';
import { ContainerRuntime } from '../../src/kubelet/cri.ts';
import {
  claimsOf,
  extendWebhookTimeouts,
  journalOf,
  pool,
  readiness,
  untilKubeletsWatchNodes,
  useSettings,
} from './steps.ts';

const cluster = useCluster();
const { api } = cluster;
const worker = cluster.worker('w3');
const OTHER = 'nic.example.com';
const WIRE = '198.18.77.254';
const devices = () => published(api, worker.name);
const names = async () => Object.keys(await devices());
const leftovers = () =>
  ['claims', 'claimed'].flatMap((folder) => readdirSync(worker.path(`/var/lib/patchbay/${folder}`)));
const poolsFor = (namespaces, links = ['card0']) => ({
  dra: { pools: [{ name: 'fast', links, namespaces }] },
});
const using = (claim) => ({ spec: { nodeName: undefined, resourceClaims: [{ name: 'card', ...claim }] } });
const claimOf = (name, spec) => ({ kind: 'ResourceClaim', metadata: { name }, spec: { devices: spec } });
const phaseOf = async (pod) => (await pod.object()).status.phase;

async function namespaceWithCard() {
  const ns = await testNamespace(cluster);
  await useSettings(cluster, poolsFor([ns.name]));
  const ipam = pool('198.18.77.0/24', { range_end: '198.18.77.99' });
  await ns.nad('fast', {
    plugins: [
      { type: 'host-device', ipam },
      { type: 'tuning', mtu: 1300 },
    ],
  });
  await expect.poll(names).toEqual(['card0']);
  return ns;
}

beforeAll(async () => {
  await worker.sh(`
    ip link add card0 type veth peer name wire0
    ip link add card1 type veth peer name wire1
    ip address add ${WIRE}/24 dev wire0
    ip link set wire0 up`);
  for (const driver of [DRIVER, OTHER]) await api.apply(deviceClass(driver));
});
afterAll(async () => {
  await worker.sh('ip link delete wire0; ip link delete wire1');
  for (const driver of [DRIVER, OTHER]) await api.delete('DeviceClass', driver);
});

test('slices have what the pools list and the node can spare, and follow links, settings and the kubelet', async () => {
  expect(await api.list('ResourceSlice')).toEqual([]);
  expect(worker.exists(`/var/lib/kubelet/plugins_registry/${DRIVER}.sock`)).toBe(false);
  const plugin = await offerDevices(cluster, worker, {
    resource: 'example.com/card',
    devices: { card1: undefined },
  });
  onTestFinished(() => plugin.stop());
  await useSettings(cluster, poolsFor([], ['card0', 'card1', 'wire0', 'lan0', 'lo', 'absent']));
  const { address: mac } = await worker.link('card0');
  await expect
    .poll(devices)
    .toEqual({ card0: { pool: 'fast', name: 'card0', mac, mtu: 1500, driver: 'veth', rdma: false } });

  await worker.sh('ip address add 198.18.78.1/24 dev card0');
  await expect.poll(names).toEqual([]);
  await worker.sh('ip address flush dev card0; ip link set card0 mtu 1400');
  await expect.poll(async () => (await devices()).card0?.mtu).toBe(1400);

  const uids = async () => (await api.list('ResourceSlice')).map(({ metadata }) => metadata.uid);
  const before = await uids();
  const registrations = () => worker.agent.log().split('the kubelet has registered the DRA driver').length;
  const earlier = registrations();
  // A child of the kubelet has its name until it runs another program.
  await worker.exec(['kill', (await worker.exec(['pgrep', '--oldest', '-x', 'kubelet'])).trim()]);
  await expect.poll(async () => (await uids()).filter((uid) => !before.includes(uid))).toHaveLength(1);
  // A kubelet that gets a Pod before it knows the driver tries again only after a minute.
  await expect.poll(registrations).toBeGreaterThan(earlier);

  await api.delete('PatchbayConfig', 'default');
  await expect.poll(uids).toEqual([]);
});

test('of two Pods for one card the second waits, and gets it when the first goes, across a kill of the agent', async () => {
  const ns = await namespaceWithCard();
  const original = await worker.link('card0');
  const spec = { spec: { devices: oneCard({ network: 'fast', interface: 'data0' }) } };
  await ns.apply({ kind: 'ResourceClaimTemplate', metadata: { name: 'card' }, spec });
  const options = using({ resourceClaimTemplateName: 'card' });
  const first = await ns.startPod('first', options);
  const [address] = await first.addresses('data0');
  expect(await claimsOf(cluster, first)).toEqual([address.split('/')[0]]);
  expect(await first.ping(WIRE)).toBe(true);
  await expect.poll(() => readiness(first)).toMatch(/^True Attached/);
  const key = `${ns.name}/${(await first.object()).status.resourceClaimStatuses[0].resourceClaimName}`;
  const networkData = { interfaceName: 'data0', ips: [address], hardwareAddress: original.address };
  await expect
    .poll(async () => (await api.get('ResourceClaim', key)).status.devices)
    .toMatchObject([{ driver: DRIVER, pool: worker.name, device: 'card0', networkData }]);
  expect((await cluster.patchbay(['explain', '-n', ns.name, 'first'])).stdout).toMatch(
    /data0 .*\/fast .*Attached/,
  );

  expect((await first.link('data0')).mtu).toBe(1300);
  const reaches = () => worker.ping(address.split('/')[0]);
  expect(await reaches()).toBe(true);
  await ns.apply({
    kind: 'MultiNetworkPolicy',
    metadata: { name: 'closed', annotations: { 'k8s.v1.cni.cncf.io/policy-for': 'fast' } },
    spec: { podSelector: {}, policyTypes: ['Ingress'] },
  });
  await expect.poll(reaches).toBe(false);

  const second = await ns.createPod('second', options);
  await expect
    .poll(async () => (await second.condition('PodScheduled'))?.message)
    .toContain('cannot allocate');
  await first.ip('link', 'set', 'data0', 'netns', '1');
  await expect.poll(() => first.addresses('data0').catch(() => [])).toEqual([address]);
  // A repair that has not committed would be undone and made again.
  const recordOfFirst = () => journalOf(worker).find(({ sandbox }) => sandbox.pod.uid === first.uid);
  await expect.poll(() => recordOfFirst().attachments.every(({ phase }) => phase === 'attached')).toBe(true);
  await worker.agent.kill();
  await worker.agent.ready();
  expect(await first.addresses('data0')).toEqual([address]);
  expect(await names()).toEqual(['card0']);

  await worker.agent.stop();
  const { netns } = first.sandbox();
  // The kernel sends a card home when its namespace ends, but would delete a veth.
  await first.ip('link', 'set', 'data0', 'netns', '1');
  await api.delete('Pod', first.key);
  await expect.poll(() => worker.exists(netns)).toBe(false);
  expect(await phaseOf(second)).toBe('Pending');
  await worker.agent.start();

  await second.running({ timeout: 90_000 });
  expect((await second.link('data0')).address).toBe(original.address);
  expect(await second.ping(WIRE)).toBe(true);
  await second.delete();
  expect(await worker.link('card0')).toMatchObject({ address: original.address, mtu: original.mtu });
  expect(await worker.addresses('card0')).toEqual([]);
  await expect
    .poll(async () => [...(await claimsOf(cluster, first)), ...(await claimsOf(cluster, second))])
    .toEqual([]);
  expect(leftovers()).toEqual([]);
});

test('a Pod that shares a prepared claim never starts without the card, and its neighbours need no agent', async () => {
  const ns = await namespaceWithCard();
  await ns.apply(claimOf('card', oneCard({ network: 'fast' })));
  const options = using({ resourceClaimName: 'card' });
  const first = await ns.startPod('first', options);
  await worker.agent.stop();
  const second = await ns.createPod('second', options);
  const plain = await ns.startPod('plain', { node: worker.name });
  expect(await plain.linkNames()).toEqual(['eth0']);
  await expect
    .poll(async () => (await second.warnings()).join())
    .toContain('agent on this node does not answer');
  await worker.agent.start();
  await first.delete();
  await second.running();
  expect(await second.linkNames()).toEqual(['eth0', 'net1']);

  await api.apply({ kind: 'PatchbayConfig', metadata: { name: 'default' }, spec: poolsFor(['another']) });
  await expect.poll(() => readiness(second)).toMatch(/^False NotAllowed.*DRA pool "fast"/);
  expect(await second.linkNames()).toEqual(['eth0']);
  await expect
    .poll(async () => (await api.get('ResourceClaim', `${ns.name}/card`)).status.devices)
    .toBeUndefined();
  await second.delete();
});

test('a Pod that may not have its card, or could not use it, says why and can be deleted', async () => {
  const ns = await testNamespace(cluster);
  const stranger = await testNamespace(cluster);
  const links = ['spare0', 'spare1', 'spare2', 'spare3', 'spare4', 'spare5'];
  await worker.sh(
    [0, 2, 4].map((at) => `ip link add ${links[at]} type veth peer name ${links[at + 1]}`).join('\n'),
  );
  onTestFinished(() => worker.sh('for at in 0 2 4; do ip link delete spare$at; done'));
  await useSettings(cluster, poolsFor([ns.name], links));
  await expect.poll(names).toEqual(links);
  for (const one of [ns, stranger]) await one.nad('fast', { type: 'host-device' });
  await ns.nad('stacked', { type: 'macvlan', master: 'sec0' });
  const cases = [
    [stranger, { network: 'fast' }, /^False NotAllowed.*DRA pool "fast" is not granted/],
    [ns, { network: `${stranger.name}/fast` }, /^False NotAllowed.*does not serve the namespace/],
    [ns, { network: 'fast', interface: 'a/b' }, /^False InvalidClaim.*"a\/b" is not an interface name/],
    [ns, { network: 'stacked' }, /^False InvalidNetwork.*host-device/],
    [ns, { network: 'fast' }, /^False HostNetwork/, true],
  ];
  await Promise.all(
    cases.map(async ([space, parameters, reason, hostNetwork], at) => {
      await space.apply(claimOf(`c${at}`, oneCard(parameters)));
      const pod = await space.createPod(`p${at}`, {
        spec: { ...using({ resourceClaimName: `c${at}` }).spec, hostNetwork },
      });
      await expect.poll(() => readiness(pod)).toMatch(reason);
      expect(await phaseOf(pod)).toBe('Pending');
      await pod.delete();
    }),
  );
  expect(await worker.linkNames()).toEqual(expect.arrayContaining(links));
  await expect.poll(leftovers).toEqual([]);
});

test("another driver's device reaches a NAD by its resourceName, and placement requests none for it", async () => {
  await untilKubeletsWatchNodes(cluster);
  onTestFinished(await extendWebhookTimeouts(cluster));
  await using ns = await cluster.namespace().create({ admission: true });
  const socket = await serveIdleDriver(worker, OTHER);
  const offered = (id) => ({
    'k8s.cni.cncf.io/resourceName': { string: 'example.com/claimed' },
    'k8s.cni.cncf.io/deviceID': { string: id },
  });
  const slice = await api.apply(
    sliceOf(OTHER, worker.name, { a: offered('0000:7e:00.1'), b: offered('0000:7e:00.2') }),
  );
  // It names the link after the device that it is given.
  const plugin = `#!/bin/sh
    id=$(grep -o '"deviceID":"[^"]*' | head -n 1 | tail -c 2)
    [ "$CNI_COMMAND" = ADD ] || exit 0
    nsenter --net="$CNI_NETNS" ip link add "$CNI_IFNAME" type bridge
    nsenter --net="$CNI_NETNS" ip link set "$CNI_IFNAME" alias "function $id"
    printf '{"cniVersion": "1.0.0", "interfaces": [{"name": "%s", "sandbox": "%s"}]}' "$CNI_IFNAME" "$CNI_NETNS"`;
  worker.writeFile('/opt/cni/bin/vendor-nic', plugin, 0o755);
  onTestFinished(async () => {
    for (const file of [socket, '/opt/cni/bin/vendor-nic']) worker.remove(file);
    await api.delete('ResourceSlice', slice.metadata.name);
  });
  const annotations = {
    'k8s.v1.cni.cncf.io/resourceName': 'example.com/claimed',
    'patchbay.dev/placement': 'true',
  };
  await ns.nad('vendor', { type: 'vendor-nic' }, annotations);
  const spec = { requests: [{ name: 'nic', exactly: { deviceClassName: OTHER } }] };
  await ns.apply(claimOf('named', spec));
  await ns.apply({
    kind: 'ResourceClaimTemplate',
    metadata: { name: 'made' },
    spec: { spec: { devices: spec } },
  });
  const claims = [{ resourceClaimName: 'named' }, { resourceClaimTemplateName: 'made' }];
  await Promise.all(
    claims.map(async (claim, at) => {
      const pod = await ns.startPod(`p${at}`, { networks: 'vendor', ...using(claim) });
      const { spec: placed, status } = await pod.object();
      expect(placed.affinity).toBeDefined();
      expect(placed.containers[0].resources).toEqual({});
      const name = claim.resourceClaimName ?? status.resourceClaimStatuses[0].resourceClaimName;
      const [{ device }] = (await api.get('ResourceClaim', `${ns.name}/${name}`)).status.allocation.devices
        .results;
      expect((await pod.link('net1')).ifalias).toBe(`function ${{ a: 1, b: 2 }[device]}`);
      await pod.delete();
    }),
  );
});

test("the lab's containerd is known to give no CDI devices", async () => {
  const runtime = new ContainerRuntime([worker.path('/run/containerd/containerd.sock')]);
  expect(await runtime.cdiObstacle()).toMatch(/^containerd .*CDI.*enable_cdi/);
});
