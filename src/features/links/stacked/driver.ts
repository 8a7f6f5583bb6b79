// The driver for links that sit on a parent link: macvlan, ipvlan and vlan.
import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import { findSandbox, type Host, openSandbox } from '../../../linux/host.ts';
import { namespaceId } from '../../../linux/link-events.ts';
import {
  createLink,
  deleteLink,
  findLink,
  getLink,
  type KernelLink,
  missingLink,
  type NewLink,
  setLink,
} from '../../../linux/links.ts';
import type { Namespace } from '../../../linux/namespace.ts';
import { firstDefaultRoute } from '../../../linux/routes.ts';
import { deleteStrandedLink } from '../../../linux/stranded-link.ts';
import { whenRunning } from '../../../linux/veth.ts';
import { ownerHash } from '../../../model/attachment.ts';
import type { Driver, Health, LinkJob, LinkRequest } from '../../../model/driver.ts';
import { Fault, hasCode, messageOf, messagesOf } from '../../../model/fault.ts';
import type { Lease } from '../../../model/lease.ts';
import type { Link } from '../../../model/link.ts';
import { ipamOf } from '../../../model/network.ts';
import { quote } from '../../../model/text.ts';
import { withConfiguredDns } from '../config-reader.ts';
import {
  applySettings,
  changedSettings,
  recordOf,
  type Requested,
  unrequestedMac,
} from '../link-settings.ts';
import { type StackedConfig, type StackedKind, validateStacked } from './kind.ts';
import { IPV6_MINIMUM_MTU, mtuDipOf } from './mtu-dip.ts';

/** Identifies a link after its namespace's path is gone. */
const Location = z.object({ nsid: z.int(), index: z.int(), alias: z.string() });

function findParent(owner: Namespace, { master, linkInContainer }: StackedConfig): KernelLink {
  const where = linkInContainer ? 'the Pod' : 'this node';
  if (master === undefined) {
    const route = firstDefaultRoute(owner);
    if (route) return getLink(owner, route.index);
    throw new Fault(
      'LinkNotFound',
      `${where} has no default route to take the parent link from; set "master"`,
    );
  }
  const parent = findLink(owner, master);
  if (parent) return parent;
  if (!linkInContainer) throw missingLink(owner, 'parent link', master);
  throw new Fault(
    'LinkNotFound',
    `parent link ${quote(master)} is not in the Pod; list its network before this one`,
  );
}

function checkMtu({ mtu }: Requested, parent: KernelLink): void {
  if (mtu === undefined || mtu <= parent.mtu) return;
  const message = `MTU ${mtu} is above the ${parent.mtu} of parent link ${quote(parent.name)}; lower it or raise the parent's`;
  throw new Fault('InvalidNetwork', message, { awaitsLink: parent.name });
}

/** While the parent's MTU is low, the link carries what it can. This throws if that is less than was asked for. */
function mtuHealth(
  job: LinkJob,
  requested: Requested,
  link: Link,
  seen: Parameters<typeof mtuDipOf>[2],
): Health {
  const { found, parent } = seen;
  const dip = mtuDipOf(job, link, seen);
  if (!dip) return { kind: 'healthy' };
  const on = `parent link ${quote(parent.name)}`;
  const ipv6Lost = `it lost its IPv6 addresses when the MTU of ${on} fell below ${IPV6_MINIMUM_MTU}`;
  if (dip.lostIpv6 && parent.mtu >= Math.max(IPV6_MINIMUM_MTU, requested.mtu ?? 0))
    return { kind: 'gone', why: ipv6Lost };
  const mtu = Math.min(dip.from, parent.mtu);
  if (found.mtu !== mtu || link.mtu !== mtu)
    return { kind: 'broken', why: `${on} now lets it have MTU ${mtu}` };
  if (dip.lostIpv6)
    throw new Fault('InvalidNetwork', `${ipv6Lost}; raise that again`, { awaitsLink: parent.name });
  checkMtu(requested, parent);
  return { kind: 'healthy' };
}

/** Adds the likely cause to the errors for which the kernel gives no explanation. */
function explained(error: unknown, kind: string, parent: KernelLink): unknown {
  const on = `parent link ${quote(parent.name)}`;
  const causes = {
    EBUSY: `${on} is in a bridge or bond, or carries links of another kind`,
    EADDRINUSE: `another link on ${on} has this MAC address`,
    EEXIST: `${on} already has such a ${kind} link`,
    ENETDOWN: `${on} is down`,
    EOPNOTSUPP: `the kernel lacks ${kind} links, or ${on} cannot carry them`,
  };
  const cause = Object.entries(causes).find(([code]) => hasCode(error, code))?.[1];
  if (cause === undefined) return error;
  return new Fault('KernelRefused', `${messageOf(error)}: ${cause}`, {
    cause: error,
    awaitsLink: parent.name,
  });
}

/** The link's alias. It is also its temporary name where the host has a link of the requested name. */
function ownerTag({ attachment }: LinkJob): string {
  return `pb${ownerHash(attachment, 13)}`;
}

async function createInSandbox(
  owner: Namespace,
  sandbox: Namespace,
  link: NewLink,
  job: LinkJob,
): Promise<KernelLink> {
  const tag = ownerTag(job);
  const into = owner === sandbox ? undefined : sandbox;
  let name = link.name;
  try {
    createLink(owner, { ...link, into });
  } catch (error) {
    // Older kernels look for the name among the host's links too.
    if (!hasCode(error, 'EEXIST') || !findLink(owner, name)) throw error;
    name = tag;
    createLink(owner, { ...link, name, into });
  }
  const { index, mtu } = getLink(sandbox, name);
  if (name === tag) setLink(sandbox, index, { name: link.name });
  await job.claimed;
  await job.beforeUp?.(index);
  setLink(sandbox, index, { alias: tag, up: true });
  const made = await whenRunning(sandbox, index);
  // The kernel does not raise it again, and no repair would know what it was.
  if (job.claimed && made.mtu < mtu)
    throw new Fault(
      'InvalidNetwork',
      "the parent link's MTU fell while the link was being made; it will be tried again",
    );
  return made;
}

class StackedDriver<Config extends StackedConfig> implements Driver {
  readonly name: string;
  readonly needsOnlyParentState = true;
  readonly endsWithBoot = true;
  readonly overlapsClaims = true;
  readonly #host: Host;
  readonly #kind: StackedKind<Config>;

  constructor(host: Host, kind: StackedKind<Config>) {
    this.name = kind.config.name;
    this.#host = host;
    this.#kind = kind;
  }

  accepts: Driver['accepts'] = (plugin, member = 0) => {
    const inherits =
      this.#kind.readsPrevResult &&
      member > 0 &&
      plugin.type === this.name &&
      !(plugin['master'] && ipamOf(plugin));
    return !inherits && this.#kind.config.accepts(plugin);
  };

  validate: Driver['validate'] = (request) => messagesOf(validateStacked(this.#kind, request));

  addressing = ({ plugin, lease }: LinkJob): Lease =>
    withConfiguredDns(lease, this.#kind.config.read(plugin).dns);

  create: Driver['create'] = async (job, former) => {
    const config = this.#kind.config.read(job.plugin);
    const requested = this.#requested(job);
    using sandbox = openSandbox(this.#host, job.attachment.sandbox.netns);
    const owner = config.linkInContainer ? sandbox : this.#host;
    const parent = findParent(owner, config);
    checkMtu(requested, parent);
    const data = this.#kind.data(config, job.lease);
    const link = {
      ...requested,
      kind: this.name,
      name: job.attachment.interface,
      parent: parent.index,
      data,
    };
    try {
      const nsid = namespaceId(this.#host, sandbox.path);
      const made = await createInSandbox(owner, sandbox, link, job);
      const first = requested.mac === undefined ? made.mac : unrequestedMac(job.attachment, former);
      const dependsOn = config.linkInContainer ? [] : [parent.name];
      const details = { unrequestedMac: first, nsid, alias: made.alias };
      return { ...recordOf(made), hostInterfaces: [], dependsOn, details };
    } catch (error) {
      throw explained(error, this.name, parent);
    }
  };

  canUpdate: Driver['canUpdate'] = (before, after) => {
    const immutablePart = ({ plugin }: LinkRequest): unknown => {
      const config = this.#kind.config.read(plugin);
      return [config.master, config.linkInContainer ?? false, this.#kind.data(config)];
    };
    return isDeepStrictEqual(immutablePart(before), immutablePart(after));
  };

  update: Driver['update'] = async (before, after, link) => {
    const config = this.#kind.config.read(after.plugin);
    if (!isDeepStrictEqual(this.#kind.data(config, before.lease), this.#kind.data(config, after.lease))) {
      throw new Fault(
        'InvalidNetwork',
        `a ${this.name} link cannot change its VLAN; remove the entry and add it again`,
      );
    }
    using sandbox = openSandbox(this.#host, after.attachment.sandbox.netns);
    const current = this.#find(sandbox, link.index);
    if (current?.parent === undefined) throw new Fault('LinkNotFound', `the ${this.name} link is gone`);
    const parent = getLink(config.linkInContainer ? sandbox : this.#host, current.parent);
    const mac = this.#kind.mac === 'own' ? unrequestedMac(after.attachment, link) : parent.mac;
    const settings = changedSettings(this.#requested(before), this.#requested(after), {
      mac,
      mtu: parent.mtu,
    });
    checkMtu(settings, parent);
    const dip = config.linkInContainer
      ? undefined
      : mtuDipOf(after, link, { sandbox, found: current, parent });
    try {
      if (!dip) return await applySettings(sandbox, link, settings);
      const from = settings.mtu ?? dip.from;
      const mtu = Math.min(from, parent.mtu);
      const mtuDip = mtu < from || dip.lostIpv6 ? { ...dip, from } : undefined;
      return await applySettings(
        sandbox,
        { ...link, details: { ...link.details, mtuDip } },
        { ...settings, mtu },
      );
    } catch (error) {
      throw explained(error, this.name, parent);
    }
  };

  check: Driver['check'] = async (job, link) => {
    using sandbox = findSandbox(this.#host, job.attachment.sandbox.netns);
    const found = sandbox && this.#find(sandbox, link.index);
    if (!found) return { kind: 'gone', why: `the ${this.name} link or its parent link was deleted` };
    const isOnHost = link.dependsOn.length > 0;
    const parent = isOnHost && found.parent !== undefined ? findLink(this.#host, found.parent) : undefined;
    return parent
      ? mtuHealth(job, this.#requested(job), link, { sandbox, found, parent })
      : { kind: 'healthy' };
  };

  remove: Driver['remove'] = async (job, link, netns) => {
    using sandbox = findSandbox(this.#host, netns);
    if (!sandbox) {
      const stranded = Location.safeParse({ ...link?.details, index: link?.index }).data;
      if (stranded) deleteStrandedLink(this.#host, stranded);
      return;
    }
    for (const candidate of link ? [link.index] : [job.attachment.interface, ownerTag(job)]) {
      const found = this.#find(sandbox, candidate);
      if (found) await deleteLink(sandbox, found.index);
    }
  };

  /** A device that is moved in keeps its index if that is free, so an index alone is no proof. */
  #find(sandbox: Namespace, link: string | number | undefined): KernelLink | undefined {
    const found = link === undefined ? undefined : findLink(sandbox, link);
    return found?.kind === this.name ? found : undefined;
  }

  #requested({ plugin, mac, lease }: LinkJob): Requested {
    const config = this.#kind.config.read(plugin);
    const wanted = mac ?? config.runtimeConfig?.mac ?? config.mac;
    return { mac: this.#kind.mac === 'fixed' ? undefined : wanted, mtu: lease.mtu ?? config.mtu };
  }
}

export function stackedDriver<Config extends StackedConfig>(host: Host, kind: StackedKind<Config>): Driver {
  return new StackedDriver(host, kind);
}
