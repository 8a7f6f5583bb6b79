// Finds the addresses that the node and a Pod's primary network use.
import { spanOf } from '../../../ipam/cluster/pool.ts';
import { sameIp } from '../../../ipam/fields.ts';
import { asGateway, type Occupied, requireUnoccupied, wholeSubnet } from '../../../ipam/occupied.ts';
import type { Node } from '../../../kube/core.ts';
import { cidrOf, listAddresses, watchGlobalAddresses } from '../../../linux/addresses.ts';
import type { Host } from '../../../linux/host.ts';
import { findLink, type KernelLink } from '../../../linux/links.ts';
import { listDefaultRoutes } from '../../../linux/routes.ts';
import type { Attachment, Network } from '../../../model/attachment.ts';
import type { Guard } from '../../../model/guard.ts';
import { sameNetwork } from '../../../model/interface-names.ts';
import { contains, familyOf, type Ip, parseCidr, parseIp } from '../../../model/ip.ts';
import type { LeasedAddress } from '../../../model/lease.ts';
import { memoized } from '../../../model/memo.ts';
import { typeOf } from '../../../model/network.ts';
import { isOutdated } from '../../../model/plan.ts';
import type { PodNetns } from '../../../model/pod-netns.ts';
import type { SandboxRecord } from '../../../model/record.ts';

export interface OccupiedDeps {
  readonly host: Host;
  readonly signal: AbortSignal;
  readonly podNetns: PodNetns;
  readonly node: () => Node | undefined;
  readonly recordsOf: (sandboxId: string) => readonly SandboxRecord[];
}

interface OnHost {
  readonly addresses: readonly Occupied[];
  /** For each address that no Pod may have, one link that has it. `ptp` puts its gateway on every Pod's host end. */
  readonly holders: ReadonlyMap<string, number>;
  readonly gateways: readonly Occupied[];
}

/** A reading holds until an address changes. Routes are too busy to watch, so the gateways may be this old. */
const REUSE_MS = 60_000;
const REMEDY = 'use another address or range';
const IN_PRIMARY = `in the Pod's primary network; ${REMEDY}`;

const ipsIn = (texts: readonly (string | undefined)[]): Ip[] =>
  texts.flatMap((text = '') => parseIp(text) ?? []);

function readHost(host: Host): OnHost {
  const links = new Map<number, KernelLink | undefined>();
  const holders = new Map<string, number>();
  const addresses: Occupied[] = [];
  for (const { address, index, linkLocal } of listAddresses(host)) {
    if (linkLocal || holders.has(address)) continue;
    const link = links.get(index) ?? findLink(host, index);
    links.set(index, link);
    // Such links hold Services' and anycast addresses, which a Pod may be meant to have too.
    const givenOnRequest = link?.name === 'lo' || link?.kind === 'dummy';
    if (!givenOnRequest) holders.set(address, index);
    addresses.push({
      ...spanOf(cidrOf(address)),
      why: `the node's own, on ${link?.name}; ${REMEDY}`,
      givenOnRequest,
    });
  }
  const routers = ipsIn(listDefaultRoutes(host).map(({ gateway }) => gateway));
  const why = `the node's gateway; ${REMEDY}`;
  return {
    addresses,
    holders,
    gateways: routers.map((ip) => ({ ...spanOf(ip), why, givenOnRequest: true })),
  };
}

const ofNode = memoized((node: Node): Occupied[] =>
  ipsIn((node.status?.addresses ?? []).map(({ address }) => address)).map((ip) => ({
    ...spanOf(ip),
    why: `the node's own; ${REMEDY}`,
  })),
);

/**
 * A subnet is the primary network's alone where the node is its gateway, or it is the Node's Pod CIDR. Any other may be
 * a LAN that both networks are on.
 */
function ofPrimary(ips: readonly LeasedAddress[], onHost: OnHost, podCidrs: readonly string[]): Occupied[] {
  return ips.flatMap(({ address, gateway }) => {
    const own = cidrOf(address);
    const routers = ipsIn([gateway]);
    const isRouted = onHost.addresses.some(({ family, first }) =>
      sameIp({ family, value: first }, routers[0]),
    );
    const ranges = podCidrs.flatMap((text) => parseCidr(text) ?? []).filter((range) => contains(range, own));
    return [
      ...[...(isRouted ? [own] : []), ...ranges].map((subnet) => wholeSubnet(subnet, IN_PRIMARY)),
      ...[own, ...routers].map((ip) => ({ ...spanOf(ip), why: IN_PRIMARY })),
    ];
  });
}

/** What host-local gave other Pods under another version of the attachment's network. */
export function earlierHostLocal(
  { network, sandbox }: Attachment,
  records: readonly SandboxRecord[],
): LeasedAddress[] {
  const isEarlier = (used: Network): boolean => sameNetwork(used, network) && isOutdated(used, network);
  return records
    .filter((record) => record.sandbox.id !== sandbox.id)
    .flatMap(({ attachments }) => attachments)
    .filter(({ source, spec }) => source?.name === 'host-local' && isEarlier(spec.network))
    .flatMap(({ lease }) => lease?.ips ?? []);
}

export class OccupiedAddresses implements Guard {
  readonly #deps: OccupiedDeps;
  #reading: { readonly onHost: OnHost; readonly until: number } | undefined;
  readonly #primaries = new WeakMap<object, { onHost: OnHost; node: unknown; occupied: Occupied[] }>();

  constructor(deps: OccupiedDeps) {
    this.#deps = deps;
    watchGlobalAddresses(deps.host, deps.signal, (changed) => {
      const holder = changed && this.#reading?.onHost.holders.get(changed.address);
      if (holder === undefined || holder === changed?.index) this.#reading = undefined;
    });
  }

  readonly find = async (attachment: Attachment): Promise<Occupied[]> => {
    const node = this.#deps.node();
    const onHost = this.#readHost();
    // A link that moves into the Pod is often given the address that it had on the node.
    const movesLink = attachment.network.config.plugins.some((plugin) => typeOf(plugin) === 'host-device');
    return [
      ...this.#ofPrimary(await this.#primaryAddresses(attachment), onHost, node),
      ...(movesLink ? onHost.addresses.map((one) => ({ ...one, givenOnRequest: true })) : onHost.addresses),
      ...(node ? ofNode(node) : []),
      ...onHost.gateways,
    ];
  };

  async admitAddresses(attachment: Attachment, addresses: readonly LeasedAddress[]): Promise<void> {
    const gateways = ipsIn(addresses.map(({ gateway }) => gateway)).map(asGateway);
    const occupied = [...gateways, ...(await this.find(attachment))];
    for (const { address } of addresses) requireUnoccupied(occupied, cidrOf(address));
  }

  /** Each attachment of a Pod asks twice. */
  #ofPrimary(ips: readonly LeasedAddress[], onHost: OnHost, node: Node | undefined): readonly Occupied[] {
    const last = this.#primaries.get(ips);
    if (last?.onHost === onHost && last.node === node) return last.occupied;
    const occupied = ofPrimary(ips, onHost, node?.spec?.podCIDRs ?? []);
    this.#primaries.set(ips, { onHost, node, occupied });
    return occupied;
  }

  #readHost(): OnHost {
    const start = performance.now();
    if (this.#reading && start < this.#reading.until) return this.#reading.onHost;
    const onHost = readHost(this.#deps.host);
    this.#reading = { onHost, until: start + REUSE_MS };
    return onHost;
  }

  /** From the journal or, where another program made the primary network, from the Pod's `eth0`. */
  async #primaryAddresses({
    primary,
    sandbox,
    interface: own,
  }: Attachment): Promise<readonly LeasedAddress[]> {
    if (primary || own === 'eth0') return [];
    const { podNetns, recordsOf } = this.#deps;
    const record = recordsOf(sandbox.id)
      .flatMap(({ attachments }) => attachments)
      .find(({ spec }) => spec.primary);
    const result = record?.result ?? record?.spec.prevResult;
    if (result) return result.ips;
    const link = (await podNetns.links(sandbox.netns)).find(({ name }) => name === 'eth0');
    if (!link) return [];
    const routes = (await podNetns.defaultRoutes(sandbox.netns)).filter(({ index }) => index === link.index);
    return link.addresses.map((address) => ({
      address,
      gateway: routes.find(({ family }) => family === familyOf(address))?.gateway,
    }));
  }
}
