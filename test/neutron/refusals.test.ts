import { beforeAll, describe, expect, test } from 'vitest';
import { testNamespace, useCluster, useNamespace } from '../../lab/fixture.ts';
import { attach } from './attachment.ts';
import { useCloud } from './cloud.ts';

const cluster = useCluster();
const cloud = useCloud(cluster);
const ns = useNamespace(cluster);
let provider, team;

const grant = (networks, projects, more) =>
  cloud.configure({ grants: [{ namespaces: [ns.name], networks, projects }], ...more });
const neutron = (...call) => cloud.openstack.neutron(...call);

beforeAll(async () => {
  [provider, team] = await Promise.all([cloud.network('provider', { shared: true }), cloud.project('team')]);
});

async function expectRefusal(request, reason, namespace = ns) {
  const pod = await attach(cloud, namespace, request);
  const message = await pod.expectReason(reason);
  expect(cloud.gateway.calls.filter(({ status, line }) => status === 201 && line.includes('ports'))).toEqual(
    [],
  );
  return Object.assign(pod, { message });
}

describe('grants', () => {
  test('a namespace may use no network until it is granted one', async () => {
    await grant(['provider']);
    const stranger = await testNamespace(cluster);
    const pod = await expectRefusal({ network: 'provider' }, 'NotAllowed', stranger);
    expect(pod.message).toContain('neutron.grants');
    await cloud.configure({ grants: [{ namespaces: ['*'], networks: [provider.id] }] });
    await pod.expectReason('AwaitingDevice');
  });

  test('a network that is not granted is refused by name and by ID, as one that does not exist is', async () => {
    const secret = await cloud.network('secret');
    await grant(['provider']);
    for (const network of ['secret', secret.id, 'nowhere']) await expectRefusal({ network }, 'NotAllowed');
  });

  test("a project needs its own grant, and another network's does not count", async () => {
    const grants = [
      { namespaces: [ns.name], networks: ['provider'] },
      { namespaces: [ns.name], networks: ['other'], projects: ['team'] },
    ];
    await cloud.configure({ grants });
    for (const project of ['team', team.id])
      await expectRefusal({ network: 'provider', project }, 'NotAllowed');
  });

  test('a port gets the subnet, project, security groups, address and MAC that were asked for', async () => {
    const network = await cloud.network('two-subnets', { shared: true });
    const subnet = await cloud.subnet(network, { name: 'six', ip_version: 6, cidr: '2001:db8::/64' });
    const group = await neutron('POST', 'security-groups', {
      security_group: { name: 'web', project_id: team.id },
    });
    await cloud.configure({
      grants: [{ namespaces: [ns.name], networks: ['two-subnets'], projects: [team.id], allowMac: true }],
    });
    const mac = '02:00:00:00:00:07';
    const request = { network: network.id, project: 'team', subnet: 'six', securityGroups: ['web'] };
    const pod = await attach(cloud, ns, { ...request, ips: ['2001:db8::7'], mac });
    await pod.expectReason('AwaitingDevice');
    expect(await pod.port()).toMatchObject({
      project_id: team.id,
      mac_address: mac,
      fixed_ips: [{ subnet_id: subnet.id, ip_address: '2001:db8::7' }],
      security_groups: [group.security_group.id],
    });
    expect((await pod.status()).lease.ips).toMatchObject([{ address: '2001:db8::7/64' }]);
  });

  test("the gateway's address, a chosen MAC and another project's security group cannot be had", async () => {
    const { security_group } = await neutron('POST', 'security-groups', {
      security_group: { name: 'admins' },
    });
    await grant(['provider'], ['team']);
    await expectRefusal({ network: 'provider', mac: '02:00:00:00:00:07' }, 'NotAllowed');
    await expectRefusal({ network: 'provider', ips: [provider.subnet.gateway_ip] }, 'AddressUnavailable');
    await expectRefusal({ network: 'provider', securityGroups: [security_group.id] }, 'UnknownSecurityGroup');
  });

  test('a NeutronPort for a Pod that is not on its node gets no port', async () => {
    await grant(['provider']);
    const pod = await attach(cloud, ns, { network: 'provider' }, { node: 'w2', spec: { nodeName: 'w1' } });
    await expect.poll(pod.object).toBeUndefined();
    expect(await cloud.ports(provider)).toEqual([]);
  });

  test("a status that names another's port does not get it changed or deleted", async () => {
    const network = await cloud.network('with-a-vm');
    await cloud.createPort({ network_id: network.id, device_owner: 'compute:nova' });
    const [vm] = await cloud.ports(network);
    await grant(['with-a-vm']);
    const pod = await attach(cloud, ns, { network: 'with-a-vm' });
    await pod.expectReason('AwaitingDevice');
    await cloud.killController();
    await cluster.api.patch('NeutronPort', pod.key, { status: { portId: vm.id } }, { subresource: 'status' });
    await cloud.startController();
    await pod.plug(0);
    await pod.expectReason('Active');
    await pod.remove();
    expect(await cloud.ports(network)).toEqual([vm]);
  });
});

describe('a request that Neutron cannot meet', () => {
  test('an unknown network is named, and used once it exists', async () => {
    await grant(['late']);
    const pod = await expectRefusal({ network: 'late' }, 'UnknownNetwork');
    expect(pod.message).toContain('"late"');
    await cloud.network('late');
    await pod.expectReason('AwaitingDevice');
  });

  test('an ambiguous name grants neither network, and shows neither', async () => {
    const twins = [await cloud.network('twin'), await cloud.network('twin')];
    await grant(['twin']);
    const { message } = await expectRefusal({ network: 'twin' }, 'AmbiguousNetwork');
    for (const { id } of twins) expect(message).not.toContain(id);
    await expectRefusal({ network: twins[1].id }, 'NotAllowed');
  });

  test('an unmapped physical network is named', async () => {
    await cloud.network('far', { 'provider:physical_network': 'physnet2' });
    await grant(['far']);
    expect((await expectRefusal({ network: 'far' }, 'UnmappedPhysicalNetwork')).message).toContain(
      'physnet2',
    );
  });

  test('a full quota is named, and the port is made once it is raised', async () => {
    await grant(['provider'], ['team']);
    await neutron('PUT', `quotas/${team.id}`, { quota: { port: 0 } });
    const pod = await expectRefusal({ network: 'provider' }, 'QuotaExceeded');
    await neutron('PUT', `quotas/${team.id}`, { quota: { port: 10 } });
    await pod.expectReason('AwaitingDevice');
  });

  test('a full subnet is named, delays no other network, and gives the next address that is freed', async () => {
    const tiny = await cloud.network('tiny', { subnet: { cidr: '203.0.113.0/30' } });
    const holder = await cloud.createPort({ network_id: tiny.id });
    await grant(['tiny', 'provider']);
    const pod = await expectRefusal({ network: 'tiny' }, 'SubnetFull');
    await (await attach(cloud, ns, { network: 'provider' })).expectReason('AwaitingDevice');
    await neutron('DELETE', `ports/${holder.id}`);
    await pod.expectReason('AwaitingDevice');
  });

  test('binding_failed offers no lease, and the same port is bound once the host is right', async () => {
    await cluster.api.apply({ kind: 'Node', metadata: { name: 'k8s-w1' } });
    await grant(['provider']);
    const pod = await attach(cloud, ns, { network: 'provider' }, { node: 'k8s-w1' });
    expect(await pod.expectReason('BindingFailed')).toMatch(/binding_failed on host k8s-w1.*physnet1/);
    const { lease, portId } = await pod.status();
    expect(lease).toBeUndefined();
    await cluster.api.patch('Node', 'k8s-w1', {
      metadata: { annotations: { 'patchbay.dev/neutron-host': 'w1' } },
    });
    await pod.expectReason('AwaitingDevice');
    expect(await cloud.ports(provider)).toMatchObject([{ id: portId, 'binding:vif_type': 'hw_veb' }]);
  });
});
