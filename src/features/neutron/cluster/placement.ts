// Turns a tenant's request into OpenStack's IDs. The credentials can do anything, so every limit is applied here.
import { Fault } from '../../../model/fault.ts';
import { parseIp } from '../../../model/ip.ts';
import { quote } from '../../../model/text.ts';
import type { PortRequest } from '../neutron-port.ts';
import type { Named, Network, OpenStackApi, Subnet } from '../openstack/api.ts';
import { ROLE_REMEDY } from '../openstack/errors.ts';
import { type Grant, grantsOf, type Neutron, notGranted } from '../settings.ts';
import type { Connection } from './connection.ts';

export interface Placement {
  readonly networkId: string;
  readonly networkName: string;
  /** Absent for a tunnelled network. */
  readonly physicalNetwork: string | undefined;
  readonly projectId: string;
  /** Absent where Neutron is to choose. */
  readonly fixedIps: readonly { subnet_id: string; ip_address?: string }[] | undefined;
  readonly securityGroups: readonly string[] | undefined;
}

type Lookup<T> = (reference: string) => Promise<T[]>;

function exactlyOne<T extends Named>(matches: readonly T[], kind: string, reference: string): T {
  const [match, ...others] = matches;
  if (match && others.length === 0) return match;
  const subject = kind.replace(/(?:^| )(\w)/g, (_, initial: string) => initial.toUpperCase());
  if (!match) throw new Fault(`Unknown${subject}`, `OpenStack has no ${kind} ${quote(reference)} that fits`);
  // The others may be another tenant's, so their IDs are left out.
  throw new Fault(`Ambiguous${subject}`, `more than one ${kind} is named ${quote(reference)}; use an ID`);
}

function findByIdOrName<T extends Named>(all: readonly T[], kind: string, reference: string): T {
  const byId = all.filter(({ id }) => id === reference);
  return exactlyOne(byId.length > 0 ? byId : all.filter(({ name }) => name === reference), kind, reference);
}

/**
 * Resolves a name or ID, if `granted` covers the object. `grantedAs` lists the entries that do. A granted name counts
 * only while it is unique, since any OpenStack user can pick a name. The result for an object that is not granted
 * does not reveal whether it exists.
 */
async function findGranted<T extends Named>(
  lookup: Lookup<T>,
  kind: string,
  reference: string,
  granted: readonly string[],
): Promise<{ found: T; grantedAs: string[] } | undefined> {
  if (granted.length === 0) return undefined;
  const matches = await lookup(reference);
  if (matches.length !== 1 && !granted.includes(reference)) return undefined;
  const found = exactlyOne(matches, kind, reference);
  const byName =
    granted.includes(found.name) && (await lookup(found.name)).every(({ id }) => id === found.id);
  const grantedAs = [found.id, ...(byName ? [found.name] : [])].filter((one) => granted.includes(one));
  return grantedAs.length > 0 ? { found, grantedAs } : undefined;
}

async function grantedProject(
  api: OpenStackApi,
  grants: readonly Grant[],
  asked?: string,
): Promise<Named | undefined> {
  const own = await api.ownProject();
  const granted = grants.flatMap(({ projects }) => projects ?? [own.id]);
  const lookup: Lookup<Named> = (reference) => api.projects(reference);
  return (await findGranted(lookup, 'project', asked ?? granted[0] ?? '', granted))?.found;
}

function physicalNetworkOf(network: Network, settings: Neutron, switchdev: boolean): string | undefined {
  const subject = `network ${quote(network.name)}`;
  const segments = network.segments ?? [network];
  if (!hasAdminView(network))
    throw new Fault('MissingRole', `Neutron hides the physical network of ${subject}; ${ROLE_REMEDY}`);
  const [name, ...others] = segments.flatMap((segment) => segment['provider:physical_network'] ?? []);
  if (others.length > 0)
    throw new Fault('InvalidNetwork', `${subject} has several physical segments; use a network with one`);
  if (name === undefined && !switchdev)
    throw new Fault(
      'InvalidNetwork',
      `${subject} is tunnelled, and an sriov NAD needs a flat or VLAN network`,
    );
  if (name === undefined || settings.physicalNetworks?.some((mapped) => mapped.name === name)) return name;
  throw new Fault(
    'UnmappedPhysicalNetwork',
    `${subject} is on physical network ${quote(name)}; add that to neutron.physicalNetworks in PatchbayConfig`,
  );
}

/** The address must be in an allocation pool. Others may belong to the gateway, or to hosts unknown to Neutron. */
function fixedIp(address: string, subnets: readonly Subnet[]): { subnet_id: string; ip_address: string } {
  const ip = parseIp(address);
  const subnet = subnets.find(({ allocation_pools }) =>
    allocation_pools.some(({ start, end }) => {
      const first = parseIp(start);
      const last = parseIp(end);
      return ip && first?.family === ip.family && last && first.value <= ip.value && ip.value <= last.value;
    }),
  );
  if (subnet) return { subnet_id: subnet.id, ip_address: address };
  throw new Fault(
    'AddressUnavailable',
    `${quote(address)} is in no allocation pool of the network or subnet`,
  );
}

/** Neutron refuses a request for a SLAAC address. Given only the subnet, it derives the same one from the MAC. */
export function formerIps(addresses: readonly string[], subnets: readonly Subnet[]): Placement['fixedIps'] {
  const derived = subnets.filter(
    ({ ipv6_address_mode: mode }) => mode === 'slaac' || mode === 'dhcpv6-stateless',
  );
  return addresses.map((address) => {
    const pinned = fixedIp(address, subnets);
    return derived.some(({ id }) => id === pinned.subnet_id) ? { subnet_id: pinned.subnet_id } : pinned;
  });
}

/** Whether the credentials see the network as its administrator does, and so see all of its ports. */
export function hasAdminView(network: Network | undefined): boolean {
  return (network?.segments ?? [network]).every(
    (segment) => segment?.['provider:network_type'] !== undefined,
  );
}

async function fixedIps(
  api: OpenStackApi,
  network: Network,
  request: PortRequest,
): Promise<Placement['fixedIps']> {
  if (!request.subnet && !request.ips?.length) return undefined;
  const all = await api.subnets(network.id);
  const subnets = request.subnet ? [findByIdOrName(all, 'subnet', request.subnet)] : all;
  if (request.ips?.length) return request.ips.map((address) => fixedIp(address, subnets));
  return subnets.map(({ id }) => ({ subnet_id: id }));
}

/** `namespace` is the one that the API server stored the request in. Throws a Fault for what is not granted to it. */
export async function resolvePlacement(
  { api, settings }: Connection,
  namespace: string,
  request: PortRequest,
): Promise<Placement> {
  const grants = grantsOf(settings, namespace);
  const networks: Lookup<Network> = async (reference) => {
    const byId = /^[\da-f-]{36}$/.test(reference) ? await api.networks({ id: reference }) : [];
    return byId.length > 0 ? byId : api.networks({ name: reference });
  };
  const subject = `Neutron network ${quote(request.network)}`;
  const network = await findGranted(
    networks,
    'network',
    request.network,
    grants.flatMap((grant) => grant.networks),
  );
  if (!network) throw notGranted(namespace, subject);

  const covering = grants.filter((grant) => network.grantedAs.some((one) => grant.networks.includes(one)));
  if (request.mac && !covering.some(({ allowMac }) => allowMac))
    throw notGranted(namespace, `a MAC of its own choice (allowMac) on ${subject}`);
  const project = await grantedProject(api, covering, request.project);
  if (!project) throw notGranted(namespace, `project ${quote(request.project ?? '')} on ${subject}`);

  const groups = request.securityGroups?.length ? await api.securityGroups(project.id) : [];
  return {
    networkId: network.found.id,
    networkName: network.found.name,
    physicalNetwork: physicalNetworkOf(network.found, settings, request.switchdev ?? false),
    projectId: project.id,
    fixedIps: await fixedIps(api, network.found, request),
    securityGroups: request.securityGroups?.map(
      (group) => findByIdOrName(groups, 'security group', group).id,
    ),
  };
}
