import { describe, expect, onTestFinished, test } from 'vitest';
import { testNamespace, useGuest } from '../../lab/guest/fixture.ts';
import { granting, RESOURCE, snapshot, statusOf, vfNad } from './sriov-steps.ts';

const guest = useGuest();
const STATIC = { ipam: { type: 'static' } };

const cards = async () => (await guest.cluster.api.get('PatchbayNode', guest.name))?.status.physicalFunctions;

describe('a kernel VF', () => {
  test('carries traffic in its VLAN alone, and changes VLAN and MAC on the same link', async () => {
    const ns = await testNamespace(guest);
    const found = await snapshot(guest, 0);
    await vfNad(ns, 'red', { vlan: 10, ...STATIC });
    await vfNad(ns, 'blue', { vlan: 20, ...STATIC });
    const start = (name, vf, network, more = {}) =>
      ns.startPod(name, {
        networks: [{ name: network, ips: [`192.0.2.${vf + 1}/24`], ...more }],
        devices: granting(guest, vf),
      });
    const [mover, red, blue] = await Promise.all([
      start('mover', 0, 'red', { mac: '02:00:00:00:05:01' }),
      start('red', 1, 'red'),
      start('blue', 2, 'blue'),
    ]);
    const { ifindex } = await mover.link('net1');
    await expect.poll(() => red.ping('192.0.2.1')).toBe(true);
    expect(await blue.ping('192.0.2.1')).toBe(false);

    const mac = '02:00:00:00:05:02';
    await mover.setNetworks([{ name: 'blue', ips: ['192.0.2.1/24'], mac }]);
    await expect.poll(() => statusOf(mover)).toMatchObject({ name: `${ns.name}/blue`, mac });
    expect(await mover.link('net1')).toMatchObject({ ifindex, address: mac });
    expect(await guest.vfRecord(0)).toMatchObject({ address: mac, vlan_list: [{ vlan: 20 }] });
    await expect.poll(() => blue.ping('192.0.2.1')).toBe(true);
    expect(await blue.ip('neighbour', 'show', '192.0.2.1')).toMatchObject([{ lladdr: mac }]);
    await red.ip('neighbour', 'flush', 'dev', 'net1');
    expect(await red.ping('192.0.2.1')).toBe(false);

    await mover.setNetworks(null);
    await expect.poll(() => snapshot(guest, 0)).toEqual(found);
  });

  test("of the example is tagged on the wire, and is in the Pod's status with its PCI address", async () => {
    const ns = await testNamespace(guest);
    await guest.sh(`
      ip link add wire link pf1 up type vlan id 100
      ip address add 198.51.100.254/24 dev wire`);
    onTestFinished(() => guest.sh('ip link delete wire'));
    await ns.applyExample('sriov.yaml');
    const binding = {
      kind: 'Binding',
      metadata: { name: 'fast' },
      target: { kind: 'Node', name: guest.name },
    };
    await guest.cluster.api.request('POST', `/api/v1/namespaces/${ns.name}/pods/fast/binding`, binding);
    const pod = await ns.pod('fast');
    await pod.grant(granting(guest, 3));
    await pod.start();

    await expect.poll(() => pod.ping('198.51.100.254')).toBe(true);
    const pci = { 'pci-address': guest.vfAddress(3), 'pf-pci-address': '0000:01:00.0' };
    await expect
      .poll(() => statusOf(pod))
      .toMatchObject({
        mac: (await pod.link('net1')).address,
        ips: [expect.stringMatching(/^198\.51\.100\./)],
        'device-info': { type: 'pci', version: '1.1.0', pci },
      });
    await expect.poll(cards).toMatchObject([
      { name: 'pf0', pciAddress: '0000:01:00.0', driver: 'igb', eswitchMode: 'legacy', totalVfs: 7 },
      { name: 'pf1', vendor: '8086', vfs: [] },
    ]);
    await expect
      .poll(async () => (await cards())[0].vfs.slice(2, 4))
      .toEqual([
        { index: 2, pciAddress: guest.vfAddress(2), driver: 'igbvf', name: 'vf2' },
        { index: 3, pciAddress: guest.vfAddress(3), driver: 'igbvf', owner: `${ns.name}/fast/net1` },
      ]);
  });

  test("takes an operator's generated config, with its empty ipam, once the Pod requests the resource", async () => {
    const ns = await testNamespace(guest);
    await vfNad(ns, 'net-a', {
      vlan: 410,
      spoofchk: 'off',
      trust: 'on',
      vlanQoS: 0,
      capabilities: { mac: true },
      logLevel: 'info',
      ipam: {},
    });
    const pod = await ns.createPod('app', { networks: 'net-a' });
    await expect(pod.start()).rejects.toThrow(RESOURCE);

    await pod.grant(granting(guest, 0));
    await pod.start();
    expect(await guest.vfRecord(0)).toMatchObject({
      vlan_list: [{ vlan: 410 }],
      spoofchk: false,
      trust: true,
    });
    expect(await pod.link('net1')).toMatchObject({ parentdev: guest.vfAddress(0) });
    expect(await pod.addresses('net1')).toEqual([]);
    await pod.cni('CHECK');
  });
});

describe('a VF pool', () => {
  test('gives a running Pod VFs that it never reserved, until none is left', async () => {
    const ns = await guest.namespace('default').create();
    const found = await snapshot(guest, 4);
    const [config] = await ns.applyExample('sriov-pool.yaml');
    await guest.configure(config.spec);
    await guest.sh('ip address add 192.0.2.66/24 dev vf6');
    onTestFinished(() => guest.sh('ip address flush dev vf6'));
    const pod = await ns.startPod('grower');
    onTestFinished(() => pod.delete());

    await pod.setNetworks('spare,spare,spare');
    await expect
      .poll(() => pod.warnings())
      .toContainEqual(
        expect.stringMatching(/net3.*VF pool "spare" has no VF left on this node \(3 in use\)/),
      );
    const devices = async () => (await pod.links()).flatMap(({ parentdev }) => parentdev ?? []);
    expect((await devices()).toSorted()).toEqual([guest.vfAddress(4), guest.vfAddress(5)]);
    expect(await guest.vfRecord(4)).toMatchObject({ vlan_list: [{ vlan: 200 }] });
    expect(await guest.addresses('vf6')).toEqual(['192.0.2.66/24']);

    await guest.sh('ip address flush dev vf6');
    await expect.poll(devices).toHaveLength(3);
    await pod.setNetworks(null);
    await expect.poll(() => snapshot(guest, 4)).toEqual(found);
  });
});
