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

  test('a port goes with its Pod even if the settings and the Secret were deleted first', async () => {
    const pod = await activePod();
    onTestFinished(async () => {
      await cloud.credentials();
      await configure(1);
    });
    await cluster.api.delete('Secret', 'patchbay-system/openstack');
    await cluster.api.delete('PatchbayConfig', 'default');
    await pod.expectReason('NotAllowed');
    await pod.remove();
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

  test('a port that this leader made is deleted when its object goes without being finalized', async () => {
    const pod = await activePod();
    await cluster.api.patch('NeutronPort', pod.key, { metadata: { finalizers: null } });
    await cluster.api.delete('NeutronPort', pod.key);
    await expect.poll(ports).toEqual([]);
  });
});

// To its controller, a copy is a cluster whose objects were there before it started, and whose ports another one changes.
describe('a copy of the cluster that is restored from etcd', () => {
  const doctor = async () => (await cluster.patchbay(['doctor', '-o', 'json'])).stdout;
  const idsOn = async (network) => (await cloud.ports(network)).map(({ id }) => id).toSorted();
  const deletePorts = async (ids) => {
    for (const id of ids) await cloud.openstack.neutron('DELETE', `ports/${id}`);
  };
  beforeAll(() => configure(1));

  test("leaves the original's newer ports, and reports those of every page until they are gone", async () => {
    const crowded = await cloud.network('crowded');
    const pod = await attach(cloud, ns, { network: 'crowded' });
    await pod.expectReason('AwaitingDevice');
    const used = await pod.port();
    await cloud.killController();
    const port = (device_owner) => ({ network_id: crowded.id, device_owner, device_id: randomUUID() });
    const others = ['compute:nova', `compute:patchbay-${randomUUID()}`, `${used.device_owner}-2`, ''];
    const newer = Array.from({ length: 2 * PAGE_LIMIT + 1 }, () => used.device_owner);
    const made = await cloud.openstack.neutron('POST', 'ports', { ports: [...others, ...newer].map(port) });
    const unowned = made.ports.slice(others.length).map(({ id }) => id);
    const annotations = { [`patchbay.dev/pci-info-${unowned[0]}`]: '{}' };
    await cluster.api.patch('Node', 'w1', { metadata: { annotations } });
    const before = await idsOn(crowded);
    await cloud.startController();

    await expect.poll(doctor).toContain('no NeutronPort owns');
    const logged = () => before.filter((id) => cloud.controllerLog.includes(`"port":"${id}"`));
    expect(logged()).toEqual(unowned.toSorted());
    expect([await idsOn(crowded), await cloud.pciAnnotations()]).toEqual([before, {}]);
    await deletePorts(unowned);
    await expect.poll(doctor).not.toContain('no NeutronPort owns');
  });

  test('leaves the ports of nodes that are deleted, silent or replaced, and deletes that of a node that it has', async () => {
    const names = ['deleted', 'silent', 'replaced', 'present'];
    const setStatus = (name, status) =>
      cluster.api.patch('Node', name, { status }, { subresource: 'status' });
    const pods = [];
    for (const name of names) {
      await cluster.api.apply({
        kind: 'Node',
        metadata: { name, annotations: { 'patchbay.dev/neutron-host': 'w1' } },
      });
      onTestFinished(() => cluster.api.delete('Node', name));
      await setStatus(name, { nodeInfo: { systemUUID: randomUUID() } });
      pods.push(await attachOne({ node: name }));
    }
    for (const pod of pods) await pod.expectReason('AwaitingDevice');
    const kept = await Promise.all(pods.slice(0, 3).map(async (pod) => (await pod.status()).portId));
    await cloud.killController();
    await cluster.api.delete('Node', 'deleted');
    await setStatus('silent', { conditions: [{ type: 'Ready', status: 'Unknown' }] });
    await setStatus('replaced', { nodeInfo: { systemUUID: randomUUID() } });
    await cloud.startController();

    await Promise.all(pods.map((pod) => pod.remove()));
    await expect.poll(async () => (await doctor()).match(new RegExp(kept.join('|'), 'g'))).toHaveLength(3);
    expect(await idsOn(provider)).toEqual(kept.toSorted());
    await deletePorts(kept);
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

  test('is not shown as ACTIVE in an outage that begins while the sweep is backing off', async () => {
    const pods = [await activePod(), await attachOne()];
    await pods[1].plug(1);
    const areActive = () => Promise.all(pods.map((pod) => pod.expectReason('Active')));
    await areActive();
    let sweeps = 0;
    cloud.gateway.intercept = async ({ line }, forward) => {
      if (!line.includes('device_owner') || line.includes('device_id')) return forward();
      sweeps++;
    };
    await expect.poll(() => sweeps).toBeGreaterThanOrEqual(3);
    await areActive();
    cloud.gateway.intercept = async () => undefined;
    for (const pod of pods) await expect.poll(pod.status).toMatchObject({ state: 'UNKNOWN', usable: true });
    cloud.gateway.reset();
    await areActive();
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
