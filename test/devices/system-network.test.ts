import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { repository } from '../../lab/build.ts';
import { testNamespace, useGuest } from '../../lab/guest/fixture.ts';

const guest = useGuest();
const { api } = guest.cluster;
const AFTER_HANDSHAKE = { seconds: 15 };

const report = async () => (await api.get('PatchbayNode', guest.name)).status.systemNetworks?.[0];
const systemLinks = async () => (await guest.linkNames()).filter((name) => name.startsWith('sys'));

test('a VLAN network finds its card by PCI address, and carries the node and its Pods in that VLAN alone', async () => {
  onTestFinished(async () => {
    await api.delete('SystemNetwork', 'storage');
    await guest.sh('ip link delete uplink; ip netns delete far');
  });
  await guest.sh(`
    modprobe -a 8021q macvlan
    ip netns add far
    ip link add uplink up type veth peer name wire netns far
    ip -n far link set wire up
    for id in 40 41; do
      ip -n far link add link wire name vlan$id type vlan id $id
      ip -n far address add 198.18.2.$((id - 39))/24 dev vlan$id
      ip -n far link set vlan$id up
    done
    ip netns exec far sh -c 'echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore'`);
  await api.applyYaml(readFileSync(join(repository, 'examples/system-network-vlan.yaml'), 'utf8'));
  await expect.poll(report).toMatchObject({ up: { interface: 'sys-storage' } });
  const { address } = (await report()).up;
  const vlans = async () =>
    (await guest.links()).flatMap(({ link, linkinfo }) =>
      linkinfo?.info_kind === 'vlan' ? `${link}.${linkinfo.info_data.id}` : [],
    );
  expect(await vlans()).toEqual(['pf1.40']);
  await api.patch('SystemNetwork', 'storage', { spec: { parent: { pciAddress: null, name: 'uplink' } } });
  await expect.poll(vlans).toEqual(['uplink.40']);
  expect(await guest.ping('198.18.2.1', AFTER_HANDSHAKE)).toBe(true);

  // The guest's kernel has nftables as modules, which the first batch makes it load.
  expect(await guest.exec(['nft', 'list', 'ruleset'])).toMatch(
    /oifname "sys-storage" drop[^]*table arp patchbay-sys-storage/,
  );

  const ns = await testNamespace(guest);
  await guest.configure({ systemNetworks: { grants: [{ namespaces: [ns.name], networks: ['storage'] }] } });
  const ipam = { type: 'patchbay', range: '198.18.2.64-198.18.2.99/24' };
  await ns.nad('storage', { type: 'patchbay', driver: 'system-network', systemNetwork: 'storage', ipam });
  const pod = await ns.startPod('backup', { networks: 'storage' });
  expect(await pod.ping(address, AFTER_HANDSHAKE)).toBe(true);
  expect(await pod.ping('198.18.2.1', AFTER_HANDSHAKE)).toBe(true);
  expect(await pod.ping('198.18.2.2')).toBe(false);

  await guest.sh('ip -n far link delete vlan40');
  await api.patch('SystemNetwork', 'storage', { spec: { vlan: { id: 41 } } });
  await expect.poll(vlans).toEqual(['uplink.41']);
  await expect.poll(() => pod.ping('198.18.2.2')).toBe(true);
  expect(await guest.addresses('sys-storage')).toEqual([address]);

  await api.delete('SystemNetwork', 'storage');
  await expect.poll(systemLinks).toEqual([]);
});
