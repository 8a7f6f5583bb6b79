// A cloud for one test file, with `patchbay controller` running against it under the install's own roles.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll } from 'vitest';
import { stringify } from 'yaml';
import { parseObjects } from '../../lab/cluster/api.ts';
import { ADMIN_PASSWORD } from '../../lab/neutron/config.ts';
import { startDaemon } from '../../lab/neutron/daemon.ts';
import { Gateway } from '../../lab/neutron/gateway.ts';
import { OpenStack } from '../../lab/neutron/openstack.ts';

export const SYSTEM = 'patchbay-system';
export const VFS = [0, 1, 2, 3, 4, 5, 6].map((n) => `0000:01:${10 + (n >> 2)}.${(n * 2) % 8}`);
export const ADMIN = { username: 'admin', password: ADMIN_PASSWORD, project_name: 'admin' };

export class Cloud {
  cluster;
  openstack;
  gateway;
  #controller;
  #subnets = 0;

  constructor(cluster) {
    this.cluster = cluster;
  }

  async start({ host = 'w1', agent }) {
    const { api, handle } = this.cluster;
    const starting = OpenStack.start({ host, vfs: VFS, logs: handle.logs, agent });
    this.gateway = await Gateway.start();
    await this.#installRoles().finally(async () => (this.openstack = await starting));
    const { service } = await this.openstack.keystone('POST', 'services', { service: { type: 'network' } });
    await this.openstack.keystone('POST', 'regions', { region: { id: 'Elsewhere' } });
    for (const [region_id, face, path] of [
      ['Elsewhere', 'public', 'elsewhere'],
      ['RegionOne', 'internal', 'internal'],
      ['RegionOne', 'public', 'network'],
    ]) {
      const endpoint = {
        service_id: service.id,
        region_id,
        interface: face,
        url: `${this.gateway.url}/${path}`,
      };
      await this.openstack.keystone('POST', 'endpoints', { endpoint });
    }
    await api.apply({ kind: 'Node', metadata: { name: host } });
    await this.credentials();
    await this.startController();
  }

  /** Nothing here finalizes a NeutronPort once this file's controller and cloud are gone. */
  async stop() {
    await this.killController();
    this.gateway?.[Symbol.dispose]();
    await this.openstack?.[Symbol.asyncDispose]();
    const { api } = this.cluster;
    for (const { metadata } of await api.list('NeutronPort')) {
      const key = `${metadata.namespace}/${metadata.name}`;
      await api.patch('NeutronPort', key, { metadata: { finalizers: null } });
      await api.delete('NeutronPort', key);
    }
    await api.delete('PatchbayConfig', 'default');
  }

  get controllerLog() {
    return readFileSync(this.#path('controller.log'), 'utf8');
  }

  async startController() {
    for (const { metadata } of await this.cluster.api.list('Lease', { namespace: SYSTEM }))
      await this.cluster.api.delete('Lease', `${SYSTEM}/${metadata.name}`);
    const command = [
      ...this.cluster.command,
      'controller',
      '--kubeconfig',
      await this.kubeconfigOf('patchbay-controller'),
    ];
    const options = { log: this.#path('controller.log'), ready: async () => true };
    this.#controller = await startDaemon([...command, '--log-level', 'debug'], options);
  }

  async killController() {
    await this.#controller?.stop();
  }

  /** Writes the Secret. `entry` is laid over a working entry of clouds.yaml. */
  async credentials(auth = ADMIN, entry = {}, ca = this.gateway.ca) {
    const lab = {
      auth: { auth_url: `${this.gateway.url}/identity`, ...auth },
      region_name: 'RegionOne',
      cacert: '/etc/openstack/lab-ca.pem',
      ...entry,
    };
    const files = { 'clouds.yaml': stringify({ clouds: { lab } }), 'lab-ca.pem': ca };
    const data = Object.fromEntries(Object.entries(files).map(([key, text]) => [key, btoa(text)]));
    await this.cluster.api.apply({ kind: 'Secret', metadata: { name: 'openstack' }, data }, SYSTEM);
  }

  configure(neutron, rest = {}) {
    const usual = {
      secretName: 'openstack',
      resyncSeconds: 1,
      physicalNetworks: [{ name: 'physnet1', pfs: ['pf0'] }],
    };
    const spec = { neutron: { ...usual, ...neutron }, ...rest };
    return this.cluster.api.apply({ kind: 'PatchbayConfig', metadata: { name: 'default' }, spec });
  }

  /** A VLAN network on physnet1 with one subnet. */
  async network(name, { subnet, ...fields } = {}) {
    const provider = { 'provider:network_type': 'vlan', 'provider:physical_network': 'physnet1' };
    const { network } = await this.openstack.neutron('POST', 'networks', {
      network: { name, ...provider, ...fields },
    });
    return { ...network, subnet: await this.subnet(network, subnet) };
  }

  async subnet(network, fields) {
    const subnet = {
      network_id: network.id,
      ip_version: 4,
      cidr: `10.80.${++this.#subnets}.0/24`,
      ...fields,
    };
    return (await this.openstack.neutron('POST', 'subnets', { subnet })).subnet;
  }

  async project(name) {
    return (await this.openstack.keystone('POST', 'projects', { project: { name } })).project;
  }

  /** A user with one role in a project of the same name. */
  async user(name, role) {
    const { openstack } = this;
    const project = await this.project(name);
    const password = `password-of-${name}`;
    const { user } = await openstack.keystone('POST', 'users', { user: { name, password } });
    const { roles } = await openstack.keystone('GET', `roles?name=${role}`);
    await openstack.keystone('PUT', `projects/${project.id}/users/${user.id}/roles/${roles[0].id}`);
    return { user, project, auth: { username: name, password, project_name: name } };
  }

  async createPort(port) {
    return (await this.openstack.neutron('POST', 'ports', { port })).port;
  }

  async port(id) {
    return (await this.openstack.neutron('GET', `ports/${id}`)).port;
  }

  /** All of a network's ports, as Neutron has them. */
  async ports(network) {
    const all = [];
    for (;;) {
      const marker = all.length > 0 ? `&marker=${all.at(-1).id}` : '';
      const { ports } = await this.openstack.neutron('GET', `ports?network_id=${network.id}${marker}`);
      if (ports.length === 0) return all;
      all.push(...ports);
    }
  }

  /** The Node's `pci-info` annotations, by port ID. */
  async pciAnnotations(node = 'w1') {
    const { annotations = {} } = (await this.cluster.api.get('Node', node)).metadata;
    const entries = Object.entries(annotations).filter(([key]) => key.startsWith('patchbay.dev/pci-info-'));
    return Object.fromEntries(entries.map(([key, value]) => [key.slice(-36), JSON.parse(value)]));
  }

  /** The path of a kubeconfig for one of the install's ServiceAccounts. */
  async kubeconfigOf(account) {
    const path = `/api/v1/namespaces/${SYSTEM}/serviceaccounts/${account}/token`;
    const { status } = JSON.parse(await this.cluster.api.request('POST', path, { spec: {} }));
    const config = JSON.parse(readFileSync(this.cluster.kubeconfig, 'utf8'));
    config.users[0].user = { token: status.token };
    config.contexts[0].context.namespace = SYSTEM;
    const file = this.#path(`${account}.kubeconfig`);
    writeFileSync(file, JSON.stringify(config), { mode: 0o600 });
    return file;
  }

  async #installRoles() {
    const { stdout } = await this.cluster.patchbay(['manifests']);
    for (const object of parseObjects(stdout))
      if (/^(Namespace|ServiceAccount)$|Role/.test(object.kind)) await this.cluster.api.apply(object);
  }

  #path(file) {
    return join(this.cluster.handle.logs, file);
  }
}

export function useCloud(cluster, options = {}) {
  const cloud = new Cloud(cluster);
  beforeAll(() => cloud.start(options));
  afterEach(() => cloud.gateway.reset());
  afterAll(() => cloud.stop());
  return cloud;
}
