import { expect, onTestFinished, test } from 'vitest';
import { testNamespace, useGuest } from '../../lab/guest/fixture.ts';
import { granting, snapshot, statusOf, vfNad } from './sriov-steps.ts';

const guest = useGuest();
const MAC = '02:00:00:00:08:01';

async function bound(vf, driver) {
  await guest.bindVf(vf, driver);
  onTestFinished(() => guest.bindVf(vf, 'igbvf'));
  return snapshot(guest, vf);
}

test("DPDK's testpmd answers pings on a vfio-pci VF, at the requested MAC and in the network's VLAN", async () => {
  const found = await bound(5, 'vfio-pci');
  const ns = await testNamespace(guest);
  await vfNad(ns, 'fast', { vlan: 50, ipam: { type: 'whereabouts', range: '192.0.2.0/24' } });
  const [dpdk, client] = await Promise.all([
    ns.startPod('dpdk', { networks: [{ name: 'fast', mac: MAC }], devices: granting(guest, 5) }),
    ns.startPod('client', { networks: 'fast', devices: granting(guest, 0) }),
    guest.sh('echo 64 > /proc/sys/vm/nr_hugepages'),
  ]);
  expect(await dpdk.linkNames()).toEqual(['eth0']);
  await expect.poll(() => statusOf(dpdk)).toMatchObject({ name: `${ns.name}/fast`, mac: MAC });
  const { ips, 'device-info': info } = await statusOf(dpdk);

  const eal = ['--lcores=(0,1)@0', '-m', '64', '--no-telemetry', '-a', info.pci['pci-address']];
  const options = ['--forward-mode=icmpecho', '--total-num-mbufs=2048', '--stats-period=60'];
  await using testpmd = dpdk.spawn(['stdbuf', '-oL', 'dpdk-testpmd', ...eal, '--', ...options]);
  await testpmd.printed('icmpecho packet forwarding');
  await expect.poll(() => client.ping(ips[0])).toBe(true);
  expect(await client.ip('neighbour', 'show', ips[0])).toMatchObject([{ lladdr: MAC }]);

  await testpmd.stop('SIGINT');
  await dpdk.cni('DEL');
  expect(await snapshot(guest, 5)).toEqual(found);
});

test('a VF under a userspace driver changes MAC and VLAN while its Pod runs, and goes only with it', async () => {
  const found = await bound(6, 'uio_pci_generic');
  const ns = await testNamespace(guest);
  await vfNad(ns, 'tagged', { vlan: 60 });
  await vfNad(ns, 'untagged');
  const pod = await ns.startPod('vm', { networks: 'tagged', devices: granting(guest, 6) });
  expect(await guest.vfRecord(6)).toMatchObject({ address: found.record.address, vlan_list: [{ vlan: 60 }] });

  await pod.setNetworks([{ name: 'untagged', mac: MAC }]);
  await expect.poll(() => statusOf(pod)).toMatchObject({ name: `${ns.name}/untagged`, mac: MAC });
  expect(await guest.vfRecord(6)).toEqual({ ...found.record, address: MAC });

  await pod.setNetworks(null);
  await expect.poll(() => pod.condition()).toMatchObject({ reason: 'DeviceInUse' });
  expect(await guest.vfRecord(6)).toEqual({ ...found.record, address: MAC });
  await pod.cni('DEL');
  expect(await snapshot(guest, 6)).toEqual(found);
});

test("as Multus's delegate, the result names a userspace VF's interface, sandbox and address", async () => {
  const found = await bound(4, 'vfio-pci');
  const ns = await testNamespace(guest);
  const ipam = { type: 'static', addresses: [{ address: '192.0.2.4/24' }] };
  const config = { type: 'patchbay', driver: 'sriov', vlan: 70, ipam };
  await vfNad(ns, 'granted', config);
  await ns.nad('ungranted', config);
  const pod = await ns.createPod('vm');
  await pod.grant(granting(guest, 4));
  await pod.createNetns();
  const injected = { cniVersion: '1.0.0', deviceID: guest.vfAddress(4), runtimeConfig: { mac: MAC } };
  const call = (verb, name) => pod.cni(verb, { ...config, ...injected, name }, 'net1');

  await expect(call('ADD', 'ungranted')).rejects.toThrow('was not given to this Pod');
  expect(await call('ADD', 'granted')).toMatchObject({
    interfaces: [{ name: 'net1', mac: MAC, sandbox: pod.sandbox().netns }],
    ips: [{ address: '192.0.2.4/24', interface: 0 }],
  });
  await call('DEL', 'granted');
  expect(await snapshot(guest, 4)).toEqual(found);
});
