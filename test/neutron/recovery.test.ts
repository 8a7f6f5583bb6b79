import { randomUUID } from 'node:crypto';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { useCluster, useNamespace } from '../../lab/fixture.ts';
import { PAGE_LIMIT } from '../../lab/neutron/config.ts';
import { KubeClient } from '../../src/kube/client.ts';
import { loadCredentials } from '../../src/kube/credentials.ts';
import { silentLog } from '../../src/runtime/log.ts';
import { NodePorts } from '../../src/features/neutron/node/node-ports.ts';
import { attach } from './attachment.ts';
import { useCloud } from './cloud.ts';

const cluster = useCluster();
const cloud = useCloud(cluster);
const ns = useNamespace(cluster);
const attachOne = (options) => attach(cloud, ns, { network: 'provider' }, options);
const ports = () => cloud.ports(provider);
const configure = (resyncSeconds) =>
  cloud.configure({
    grants: [{ namespaces: [ns.name], networks: ['provider', 'crowded', 'tiny'] }],
    resyncSeconds,
  });
let provider;

beforeAll(async () => {
  provider = await cloud.network('provider');
  const slaac = { ipv6_address_mode: 'slaac', ipv6_ra_mode: 'slaac' };
  await cloud.subnet(provider, { ip_version: 6, cidr: '2001:db8::/64', ...slaac });
});

async function activePod(options) {
  const pod = await attachOne(options);
  await pod.plug(0);
  await pod.expectReason('Active');
  return pod;
}

describe('a killed controller', () => {
  beforeAll(() => configure(3600));

  // It is killed before each new kind of call, and again between a write's effect and its reply.
  test('killed around every call of a whole life makes one port, and leaves nothing', async () => {
    const killedAt = [];
    let restart = Promise.resolve();
    cloud.gateway.intercept = async ({ line }, forward) => {
      const step = `${phase} ${line.replace(/[\da-f-]{32,}/g, 'ID')}`;
      const moments = /^(POST|PUT|DELETE) \/network/.test(line) ? ['before', 'after'] : ['before'];
      const moment = moments.find((one) => !killedAt.includes(`${one} ${step}`));
      if (!moment) return forward();
      killedAt.push(`${moment} ${step}`);
      restart = restart.then(async () => {
        await cloud.killController();
        if (moment === 'after') await forward();
        await cloud.startController();
      });
      return restart;
    };
    let phase = 'add';
    const pod = await attachOne();
    await pod.plug(0);
    await pod.expectReason('Active');
    await expect.poll(ports).toMatchObject([{ id: (await pod.status()).portId, status: 'ACTIVE' }]);
    phase = 'remove';
    await pod.remove();
    await restart;

    expect([await ports(), await cloud.pciAnnotations()]).toEqual([[], {}]);
    const made = cloud.gateway.calls.filter(({ line, status }) => line.startsWith('POST /network') && status);
    expect(made).toHaveLength(1);
    for (const call of ['add POST /network', 'add PUT /network', 'remove DELETE /network'])
      expect(killedAt.join()).toContain(`after ${call}`);
  });
});

describe('clean-up', () => {
  beforeAll(() => configure(1));

  test('the VF goes, then the annotation, the port and the object, even if Neutron is unreachable', async () => {
    const pod = await activePod();
    cloud.gateway.intercept = async ({ line }, forward) =>
      line.startsWith('DELETE') ? undefined : forward();
    await cluster.api.delete('NeutronPort', pod.key);
    await cloud.openstack.neutron('PUT', `ports/${(await pod.port()).id}`, {
      port: { admin_state_up: false },
    });
    await pod.expectReason('AdminDown');
    await pod.unplug();
    await pod.expectReason('NeutronUnavailable');
    expect(await cloud.pciAnnotations()).toEqual({});
    expect(await ports()).toHaveLength(1);
    cloud.gateway.reset();
    await expect.poll(pod.object).toBeUndefined();
    expect(await ports()).toEqual([]);
  });

  test('a node that lost its journal gives up the ports that it had', async () => {
    const pod = await activePod();
    const kube = new KubeClient(await loadCredentials(await cloud.kubeconfigOf('patchbay-agent')));
    const agent = new AbortController();
    onTestFinished(() => agent.abort());
    const sandboxes = { records: () => [], onReconciled() {} };
    const node = new NodePorts({ kube, log: silentLog, signal: agent.signal, nodeName: 'w1', sandboxes });
    await expect.poll(pod.object).toBeUndefined();
    expect([node.loaded, await ports(), await cloud.pciAnnotations()]).toEqual([true, [], {}]);
  });

  test("a deleted Pod's port stays while its node may use it, and goes with the Node", async () => {
    const annotations = { 'patchbay.dev/neutron-host': 'w1' };
    await cluster.api.apply({ kind: 'Node', metadata: { name: 'doomed', annotations } });
    const pod = await activePod({ node: 'doomed' });
    await cluster.api.delete('Pod', pod.key);
    cloud.openstack.nic.reset();
    await pod.expectReason('PodNotFound');
    expect(await ports()).toHaveLength(1);
    await cluster.api.delete('Node', 'doomed');
    await expect.poll(pod.object).toBeUndefined();
    expect(await ports()).toEqual([]);
  });

  test("the sweep deletes this cluster's orphans on every page, and never another's port", async () => {
    const crowded = await cloud.network('crowded');
    const pod = await attach(cloud, ns, { network: 'crowded' });
    await pod.plug(0);
    await pod.expectReason('Active');
    const used = await pod.port();
    await cloud.killController();
    const port = (device_owner) => ({ network_id: crowded.id, device_owner, device_id: randomUUID() });
    const others = ['compute:nova', `compute:patchbay-${randomUUID()}`, `${used.device_owner}-2`, ''];
    const orphans = Array.from({ length: 2 * PAGE_LIMIT + 1 }, () => used.device_owner);
    const made = await cloud.openstack.neutron('POST', 'ports', { ports: [...others, ...orphans].map(port) });
    const annotations = { [`patchbay.dev/pci-info-${made.ports.at(-1).id}`]: '{}' };
    await cluster.api.patch('Node', 'w1', { metadata: { annotations } });
    // With one sweep only, a page that it missed would stay.
    await configure(3600);
    await cloud.startController();

    const kept = [used, ...made.ports.slice(0, others.length)].map(({ id }) => id).toSorted();
    const ids = async () => (await cloud.ports(crowded)).map(({ id }) => id).toSorted();
    await expect.poll(ids, { interval: 1000 }).toEqual(kept);
    expect(Object.keys(await cloud.pciAnnotations())).toEqual([used.id]);
    expect(cloud.gateway.calls.filter(({ line }) => line.includes('marker=')).length).toBeGreaterThan(1);
  });
});

describe("a port deleted behind Patchbay's back", () => {
  beforeAll(() => configure(1));

  test('is reported, and made again with the MAC and address that the Pod has', async () => {
    const pod = await activePod();
    const before = await pod.port();
    await cloud.openstack.neutron('DELETE', `ports/${before.id}`);
    await expect
      .poll(pod.events)
      .toMatchObject([{ reason: 'PortDeleted', message: expect.stringContaining(before.id) }]);
    await pod.expectReason('Active');
    await expect.poll(ports).toMatchObject([{ status: 'ACTIVE' }]);
    const [after, ...more] = await ports();
    expect(after).toMatchObject({
      mac_address: before.mac_address,
      fixed_ips: expect.arrayContaining(before.fixed_ips),
    });
    expect([more, Object.keys(await cloud.pciAnnotations())]).toEqual([[], [after.id]]);
  });

  test('loses its lease when its address is taken and the subnet is full', async () => {
    const tiny = await cloud.network('tiny', { subnet: { cidr: '203.0.113.0/30' } });
    const pod = await attach(cloud, ns, { network: 'tiny' });
    await pod.expectReason('AwaitingDevice');
    await cloud.killController();
    await cloud.openstack.neutron('DELETE', `ports/${(await pod.port()).id}`);
    await cloud.createPort({ network_id: tiny.id });
    await cloud.startController();
    await pod.expectReason('SubnetFull');
    expect(await pod.status()).not.toHaveProperty('lease');
  });

  test('is not confused with one that the credentials can no longer see', async () => {
    const pod = await activePod();
    const { portId, lease } = await pod.status();
    await cloud.credentials((await cloud.user('demoted', 'member')).auth);
    await pod.expectReason('MissingRole');
    expect(await pod.status()).toMatchObject({ portId, lease, usable: true, state: 'UNKNOWN' });
    await cloud.credentials();
    await pod.expectReason('Active');
  });
});
