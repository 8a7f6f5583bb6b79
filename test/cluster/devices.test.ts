import { readdirSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { offerDevices } from '../../lab/device-plugin.ts';
import { testNamespace, useCluster } from '../../lab/fixture.ts';
import { podDevicesAt } from '../../src/kubelet/pod-resources.ts';

const cluster = useCluster();
const worker = cluster.worker('w1');

const RESOURCE = 'example.com/nic';
const IDS = ['0000:7f:00.1', '0000:7f:00.2', '0000:7f:00.3'];
const INFO_FILES = '/run/k8s.cni.cncf.io/devinfo/cni';
const infoOf = (id) => ({
  type: 'pci',
  version: '1.1.0',
  pci: { 'pci-address': id, 'rdma-device': 'mlx5_3' },
});
const requesting = (count) => ({ resources: { limits: { [RESOURCE]: String(count) } } });

/** Keeps the config of each ADD, and gives the Pod a bridge in place of the device. */
const RECORDER = `#!/bin/sh
config=$(cat)
[ "$CNI_COMMAND" = ADD ] || exit 0
printf %s "$config" > "/run/recorded-$CNI_CONTAINERID-$CNI_IFNAME"
nsenter --net="$CNI_NETNS" ip link add "$CNI_IFNAME" type bridge
printf '{"cniVersion": "1.0.0", "interfaces": [{"name": "%s", "sandbox": "%s"}]}' "$CNI_IFNAME" "$CNI_NETNS"
`;
const recorded = (pod, name) => JSON.parse(worker.readFile(`/run/recorded-${pod.sandbox().id}-${name}`));
const problemOf = async (pod) => (await pod.condition())?.message ?? '';

async function namespaceWithNic() {
  const ns = await testNamespace(cluster);
  const config = { type: 'recorder', capabilities: { deviceID: true, CNIDeviceInfoFile: true } };
  await ns.nad('nic', config, { 'k8s.v1.cni.cncf.io/resourceName': RESOURCE });
  return ns;
}

let plugin;
beforeAll(async () => {
  worker.writeFile('/opt/cni/bin/recorder', RECORDER, 0o755);
  const devices = Object.fromEntries(IDS.map((id) => [id, infoOf(id)]));
  plugin = await offerDevices(cluster, worker, { resource: RESOURCE, devices });
});
afterAll(async () => {
  await plugin?.stop();
  worker.remove('/opt/cni/bin/recorder');
});

test("a Pod's devices go to its interfaces in order, with their device-info, until none is left", async () => {
  const ns = await namespaceWithNic();
  const pod = await ns.startPod('two', { networks: 'nic', container: requesting(2) });
  await pod.setNetworks('nic,nic');
  await expect.poll(() => pod.linkNames()).toEqual(['eth0', 'net1', 'net2']);

  const configs = ['net1', 'net2'].map((name) => recorded(pod, name));
  const ids = configs.map(({ deviceID }) => deviceID);
  expect(ids).toEqual(IDS.filter((id) => ids.includes(id)));
  const files = configs.map(({ runtimeConfig }) => runtimeConfig.CNIDeviceInfoFile.replace(/^\/var/, ''));
  expect(configs.map(({ runtimeConfig }) => runtimeConfig.deviceID)).toEqual(ids);
  expect(files.map((file) => JSON.parse(worker.readFile(file)))).toEqual(ids.map(infoOf));
  await expect
    .poll(async () => (await pod.networkStatus()).slice(1).map((entry) => entry['device-info']))
    .toEqual(ids.map(infoOf));

  await pod.setNetworks('nic,nic,nic');
  await expect.poll(() => problemOf(pod)).toMatch(/net3.*example\.com\/nic/);
  expect(await pod.linkNames()).toEqual(['eth0', 'net1', 'net2']);

  await pod.delete();
  await expect
    .poll(() => readdirSync(worker.path(INFO_FILES)).filter((file) => file.includes(ns.name)))
    .toEqual([]);
});

test('a Pod that did not request the resource is told to, and gets no veth instead', async () => {
  const ns = await testNamespace(cluster);
  await ns.nad('offload', { type: 'ovs', bridge: 'br1' }, { 'k8s.v1.cni.cncf.io/resourceName': RESOURCE });
  const pod = await ns.createPod('none', { networks: 'offload' });
  await expect
    .poll(async () => (await pod.warnings()).join('\n'))
    .toMatch(/request.*example\.com\/nic|example\.com\/nic.*request/);
  expect((await pod.object()).status.phase).toBe('Pending');
});

test("a deviceID in the annotation picks among the Pod's own devices, and cannot take another Pod's", async () => {
  const ns = await namespaceWithNic();
  const [owner, other] = await Promise.all([
    ns.startPod('owner', { networks: 'nic', container: requesting(1) }),
    ns.startPod('other', { container: requesting(2) }),
  ]);
  const taken = recorded(owner, 'net1').deviceID;
  await other.setNetworks([{ name: 'nic', deviceID: taken }]);
  await expect.poll(() => problemOf(other)).toContain(taken);
  expect(await other.linkNames()).toEqual(['eth0']);

  const last = IDS.findLast((id) => id !== taken);
  await other.setNetworks([{ name: 'nic', deviceID: last }]);
  await expect.poll(() => other.linkNames()).toEqual(['eth0', 'net1']);
  expect(recorded(other, 'net1').deviceID).toBe(last);
});

test("a full node's Pods all learn their devices at once, in spite of the kubelet's rate limit", async () => {
  const ns = await namespaceWithNic();
  const pod = await ns.startPod('one', { networks: 'nic', container: requesting(1) });
  const podDevices = podDevicesAt(worker.path('/var/lib/kubelet/pod-resources/kubelet.sock'));
  const ask = async () => (await podDevices({ namespace: ns.name, name: pod.name })).get(RESOURCE);
  const twice = () => ask().then(ask);
  const answers = await Promise.all(Array.from({ length: 110 }, twice));
  expect(answers).toEqual(Array(110).fill([recorded(pod, 'net1').deviceID]));
});
