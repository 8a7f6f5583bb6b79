// A node in memory: the kernel's namespaces, the cluster's claims, the disk, and the providers that act on them.
import { Fault } from '../../src/model/fault.ts';
import { PluginFault } from '../../src/cni/plugin-call.ts';
import { contains, familyOf, parseCidr, parseIp, withoutPrefix } from '../../src/model/ip.ts';
import { includesRoute } from '../../src/model/pod-netns.ts';
import { SandboxRecord } from '../../src/model/record.ts';

/** All that outlives an agent. */
export class World {
  bootId = 'first';
  /** By path: `{ inode, links: Map<index, link>, routes }`. */
  namespaces = new Map();
  /** The owner of each claimed address, as `sandbox/interface`. */
  claims = new Map();
  /** What each executed plugin holds, as `type sandbox/interface`. */
  pluginState = new Set();
  /** Who has each of the node's devices. */
  devices = new Map();
  /** By key: the last line that was written, and the last that was synced. */
  journal = new Map();
  /** The MAC of each machine outside the node, by its address. */
  strangers = new Map();
  deadGateways = new Set();
  /** The names of the effects so far. */
  trace = [];
  /** By an effect's name: runs before it, and may throw or wait. */
  hooks = new Map();
  #serial = 0;

  addNamespace(path) {
    this.namespaces.set(path, { inode: ++this.#serial, links: new Map(), routes: [] });
  }

  addLink(netns, fields) {
    const index = ++this.#serial;
    const link = { index, mtu: 1500, addresses: [], up: false, ...fields, mac: fields.mac ?? `mac${index}` };
    if (this.linkNamed(netns, link.name)) throw new Fault('KernelRefused', `${link.name} exists`);
    this.namespaces.get(netns).links.set(index, link);
    return link;
  }

  link = (netns, index) => this.namespaces.get(netns)?.links.get(index);
  linkNamed = (netns, name) =>
    [...(this.namespaces.get(netns)?.links.values() ?? [])].find((link) => link.name === name);

  deleteLink(netns, index) {
    this.namespaces.get(netns)?.links.delete(index);
    this.dropUnreachableRoutes(netns);
  }

  reaches(netns, { index, gateway }) {
    return this.link(netns, index)?.addresses.some((address) =>
      contains(parseCidr(address), parseIp(gateway)),
    );
  }

  dropUnreachableRoutes(netns) {
    const namespace = this.namespaces.get(netns);
    if (namespace) namespace.routes = namespace.routes.filter((route) => this.reaches(netns, route));
  }

  /** Loses the namespaces, and each write that was not synced. */
  cutPower() {
    this.bootId += '+';
    this.namespaces.clear();
    for (const [key, { synced }] of this.journal) {
      if (synced) this.journal.set(key, { last: synced, synced });
      else this.journal.delete(key);
    }
  }

  records = () => [...this.journal.values()].map(({ last }) => SandboxRecord.parse(JSON.parse(last)));
}

const ownerOf = ({ sandbox, interface: name }) => `${sandbox.id}/${name}`;

/** `effect(name, work)` does the work unless the agent dies there. */
export function fakeJournal(world, effect) {
  return {
    write: (record, durability) =>
      effect(`journal ${durability}`, () => {
        const last = JSON.stringify(record);
        const known = world.journal.get(record.key);
        const isSynced = durability === 'intent' || (durability === 'progress' && !known);
        world.journal.set(record.key, { last, synced: isSynced ? last : known?.synced });
      }),
    remove: (key) => effect('journal remove', () => world.journal.delete(key)),
  };
}

/** `sleep()` is how a probe waits for answers. */
export function fakePodNetns(world, effect, sleep) {
  const at = (netns) => world.namespaces.get(netns);
  return {
    identify: (netns) => at(netns) && { inode: at(netns).inode },
    links: async (netns) => structuredClone([...at(netns).links.values()]),
    indexOf: (netns, name) => world.linkNamed(netns, name)?.index,
    defaultRoutes: async (netns) => [...at(netns).routes],
    carrier(netns, { index }) {
      const { outage } = world.link(netns, index) ?? {};
      return { outage, setDown: outage === 'set down', hostLinks: [] };
    },
    resolveGateway: (_netns, _index, gateway) => !world.deadGateways.has(gateway),
    routes: async () => ({ routes: [], size: 0, whole: true }),
    hostMasterOf: () => undefined,
    removeLink: (netns, index) => effect('remove link', () => world.deleteLink(netns, index)),
    renameLink: (netns, index, name) => effect('rename', () => (world.link(netns, index).name = name)),
    announce: async (netns, index) => void world.trace.push(`announce ${world.link(netns, index)?.mac}`),
    async probe({ netns, index, addresses, purpose }) {
      const link = world.link(netns, index);
      const asked = addresses.filter(
        (address) => purpose === 'contested' || link?.addresses.includes(address),
      );
      const rivals = await effect(`probe ${purpose}`, () =>
        asked.flatMap((address) => {
          const mac = world.strangers.get(address);
          return mac ? { address, mac } : [];
        }),
      );
      if (purpose === 'tentative' && rivals.length > 0) return rivals.slice(0, 1);
      await sleep();
      if (purpose === 'tentative' && asked.length > 0)
        await effect(`announce ${world.link(netns, index)?.mac}`, () => {});
      return rivals;
    },
    async configure(netns, index, { before, after }) {
      const link = world.link(netns, index);
      if (!link) throw new Fault('LinkNotFound', 'no such link');
      const added = after.ips.map(({ address }) => address);
      const removed = before.ips.map(({ address }) => address).filter((address) => !added.includes(address));
      await effect('add addresses', () => (link.addresses = [...new Set([...link.addresses, ...added])]));
      await effect('remove addresses', () => {
        link.addresses = link.addresses.filter((address) => !removed.includes(address));
        link.routes = after.routes.map(({ dst }) => dst);
        world.dropUnreachableRoutes(netns);
      });
    },
    addDefaultRoute: (netns, route) =>
      effect('add default route', () => {
        if (!world.reaches(netns, route)) throw new Fault('KernelRefused', 'the gateway is unreachable');
        if (!includesRoute(at(netns).routes, route)) at(netns).routes.push(route);
      }),
    removeDefaultRoute: (netns, route) =>
      effect(
        'remove default route',
        () => (at(netns).routes = at(netns).routes.filter((one) => !includesRoute([route], one))),
      ),
  };
}

/** Makes a link in two effects, as real drivers do. With a `device`, it takes that from the node first. */
export function fakeDriver(world, effect, name) {
  const find = ({ attachment }, link) =>
    link
      ? world.link(attachment.sandbox.netns, link.index)
      : world.linkNamed(attachment.sandbox.netns, attachment.interface);
  const recordOf = ({ index, mac, mtu }, { plugin }) => ({
    index,
    mac,
    mtu,
    hostInterfaces: [],
    dependsOn: [plugin.master ?? 'eth1'],
  });
  const driver = {
    name,
    accepts: ({ type }) => type === name,
    validate: () => [],
    canUpdate: (before, after) => before.plugin.master === after.plugin.master,
    async create(job) {
      const { attachment, plugin, mac, state } = job;
      if (state) await effect('take device', () => world.devices.set(state.device, ownerOf(attachment)));
      const fields = { name: attachment.interface, kind: name, mac, mtu: plugin.mtu ?? 1500 };
      const link = await effect('create link', () => world.addLink(attachment.sandbox.netns, fields));
      if (plugin.warning) job.warn(plugin.warning);
      await job.claimed;
      await job.beforeUp?.(link.index);
      await effect('set up', () => (link.up = true));
      return recordOf(link, job);
    },
    async update(before, after, link) {
      const found = find(after, link);
      if (!found) throw new Fault('LinkNotFound', 'its link is gone');
      if (before.mac !== after.mac)
        await effect('set mac', () => (found.mac = after.mac ?? `mac${found.index}`));
      if (after.plugin.warning) after.warn(after.plugin.warning);
      await effect('set mtu', () => (found.mtu = after.plugin.mtu ?? 1500));
      return recordOf(found, after);
    },
    check: async (job, link) =>
      find(job, link) ? { kind: 'healthy' } : { kind: 'gone', why: 'it was deleted' },
    async remove(job, link, netns) {
      await effect('delete link', () => netns && world.deleteLink(netns, find(job, link)?.index));
      if (job.state) await effect('return device', () => world.devices.delete(job.state.device));
    },
  };
  const prepare = async ({ plugin: { device } }, { reserve }) => {
    const holder = reserve(device);
    if (holder) throw new Fault('DeviceUnavailable', `${device} is in use by ${holder}`);
    return { device };
  };
  return name === 'card' ? { ...driver, prepare } : driver;
}

/** One address of each of the block's `subnets`, with the contract of a cluster pool. */
export function fakePool(world, effect) {
  const isOurs = (address, { attachment }) =>
    world.claims.get(address)?.startsWith(`${attachment.sandbox.id}/`);
  const addressIn = (subnet, host) => `${subnet}${host}/${familyOf(subnet) === 4 ? 24 : 64}`;
  const choose = (job, subnet, held) => {
    const asked = job.attachment.selection.ips?.find((ip) => ip.startsWith(subnet));
    const isAvoided = (address) => job.avoid?.includes(withoutPrefix(address));
    const kept = held.find(
      ({ address }) => address.startsWith(subnet) && (asked ? address === asked : !isAvoided(address)),
    );
    const free = Array.from({ length: job.ipam.size ?? 200 }, (_, at) => addressIn(subnet, at + 20)).find(
      (one) => !world.claims.has(one) && !isAvoided(one),
    );
    const address = kept?.address ?? asked ?? free;
    if (!address) throw new Fault('AddressUnavailable', 'the pool is full');
    if (
      world.claims.has(address) &&
      !(isOurs(address, job) && (kept || world.claims.get(address) === ownerOf(job.attachment)))
    )
      throw new Fault('AddressUnavailable', `${address} is taken`);
    world.claims.set(address, ownerOf(job.attachment));
    return { address, gateway: `${subnet}1`, claim: address };
  };
  return {
    name: 'pool',
    servesPlugins: true,
    accepts: ({ type }) => type === 'pool',
    validate: () => [],
    canReplace: ({ attachment }, { address }) => !attachment.selection.ips?.includes(address),
    inherit: (_, { ips, routes }) => ({ ips: ips.map((ip) => ({ ...ip, claim: ip.address })), routes }),
    async claim(job, held) {
      const ips = [];
      for (const subnet of job.ipam.subnets) ips.push(await effect('claim', () => choose(job, subnet, held)));
      return { ips, routes: job.ipam.routes ?? [] };
    },
    restore: (job, { ips }) =>
      effect('restore', () => {
        const lost = ips.filter(({ address }) => world.claims.has(address) && !isOurs(address, job));
        for (const ip of ips) if (!lost.includes(ip)) world.claims.set(ip.address, ownerOf(job.attachment));
        return lost;
      }),
    release: (job, lease, keep) =>
      effect('release', () => {
        const own = [...world.claims]
          .filter(([, owner]) => owner === ownerOf(job.attachment))
          .map(([address]) => address);
        for (const address of lease?.ips.map(({ claim }) => claim) ?? own)
          if (!keep.has(address) && isOurs(address, job)) world.claims.delete(address);
      }),
  };
}

/**
 * Executed plugins. `veth` makes a link, with the config's `address` or else the one that the agent serves.
 * `tuning` sets a MAC, the requested one first. `dhcp` is an IPAM plugin. Each keeps something until its DEL.
 */
export function fakePlugins(world, effect, leaseOf) {
  const typeOf = ({ plugin, ipam }) => (ipam === 'only' ? plugin.ipam.type : plugin.type);
  const stateOf = (call) => `${typeOf(call)} ${ownerOf(call.attachment)}`;
  const act = (call, verb, work) =>
    effect(`${typeOf(call)} ${verb}`, work).catch((error) => {
      throw error instanceof PluginFault ? error : new PluginFault(typeOf(call), `failed: ${error.message}`);
    });
  function makeVeth({ attachment, plugin, netns, ipam }) {
    const ips =
      ipam === 'served' ? leaseOf(attachment).ips : [{ address: plugin.address, gateway: plugin.gateway }];
    const addresses = ips.map(({ address }) => address);
    const { index, name, mac } = world.addLink(netns, {
      name: attachment.interface,
      kind: 'veth',
      mac: attachment.selection.mac,
      addresses,
      up: true,
    });
    if (plugin.gateway)
      world.namespaces.get(netns).routes.push({ family: 4, index, gateway: plugin.gateway, metric: 0 });
    const routes = plugin.gateway ? [{ dst: '0.0.0.0/0' }] : [];
    return {
      interfaces: [{ name, mac, sandbox: netns }],
      ips: ips.map(({ address, gateway }) => ({ address, gateway })),
      routes,
    };
  }
  return {
    async add(call) {
      await act(call, 'begins', () => world.pluginState.add(stateOf(call)));
      return act(call, 'ADD', () => {
        if (typeOf(call) === 'veth') return makeVeth(call);
        if (typeOf(call) === 'dhcp') return { interfaces: [], ips: [{ address: '10.9.0.9/24' }], routes: [] };
        if (typeOf(call) !== 'tuning') throw new Error('no such plugin');
        world.linkNamed(call.netns, call.attachment.interface).mac =
          call.attachment.selection.mac ?? call.plugin.mac;
        return call.prevResult;
      });
    },
    del: (call) =>
      act(call, 'DEL', () => {
        if (typeOf(call) === 'veth')
          world.deleteLink(call.netns, world.linkNamed(call.netns, call.attachment.interface)?.index);
        world.pluginState.delete(stateOf(call));
      }),
    check: (call) => act(call, 'CHECK', () => {}),
    /** It frees all that the network's plugin holds for an attachment that is not listed. */
    gc: ({ plugin, config }, valid) =>
      effect(`${config.name} GC`, () => {
        const listed = valid.map(({ containerID, ifname }) => `${plugin.type} ${containerID}/${ifname}`);
        if (plugin.type === 'tuning')
          for (const held of world.pluginState)
            if (held.startsWith('tuning ') && !listed.includes(held)) world.pluginState.delete(held);
      }),
  };
}
