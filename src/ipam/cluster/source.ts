import type { AddressJob, AddressSource } from '../../model/address-source.ts';
import type { Lease, LeasedAddress } from '../../model/lease.ts';
import { qualifiedName } from '../../model/attachment.ts';
import { Fault, faultAbout, fieldWarning, messagesOf, type Warning } from '../../model/fault.ts';
import { contains, formatCidr, type Ip, parseCidr, parseIp } from '../../model/ip.ts';
import { memoized } from '../../model/memo.ts';
import { PLUGIN_TYPE } from '../../model/names.ts';
import { typeOf } from '../../model/network.ts';
import type { JsonObject } from '../../model/schema.ts';
import type { DriverTraits } from '../driver-traits.ts';
import { claimName, type Holder, nodeSelector } from './address-claim.ts';
import { Claimer, type ClaimerDeps, type ClaimRequest, sharedRange } from './claimer.ts';
import { leased, sameIp } from '../fields.ts';
import { unreachableGateways } from '../gateways.ts';
import { retainerOf } from './retainers.ts';
import { type Claimant, migrates, withoutHolders } from './ownership.ts';
import { type EarlierClaims, effectOf, NO_EARLIER } from './earlier-claims.ts';
import { answeredFor, impliedGateways, type OccupiedLookup, occupantOf } from '../occupied.ts';
import { inheritedLease, isRequested, pluginOf, requestsOf, reservedAs } from '../requests.ts';
import { scopeRulesOf } from './scopes.ts';
import { type ClusterBlock, isFixed, outsidersOf, parseClusterBlock, requestsByPool } from './config.ts';

export const CLUSTER_SOURCE = 'cluster';

export interface ClusterSourceDeps extends ClaimerDeps {
  readonly node: string;
  readonly drivers: readonly DriverTraits[];
  readonly earlier?: EarlierClaims;
  readonly occupied?: OccupiedLookup;
  /** False hands blocks of type `whereabouts` to the real plugin. */
  readonly servesWhereabouts: () => boolean;
  /** Called before each claim. */
  readonly onUse?: () => void;
}

const PREFIX = 'addressclaim/';

const namesByLease = memoized(({ ips }: Lease) =>
  ips.flatMap(({ claim }) => (claim?.startsWith(PREFIX) ? claim.slice(PREFIX.length) : [])),
);

/** What a lease calls the AddressClaim of this name. */
export function claimReference(name: string): string {
  return PREFIX + name;
}

/** The names of the AddressClaims behind a lease. */
export function claimNamesIn(lease: Lease | undefined): readonly string[] {
  return lease ? namesByLease(lease) : [];
}

const blocksByScope = memoized<JsonObject, Map<string, ClusterBlock>>(() => new Map());

function blockOf(job: AddressJob, drivers: readonly DriverTraits[]): ClusterBlock {
  const blocks = blocksByScope(job.ipam);
  const scopes = scopeRulesOf(pluginOf(job), job.attachment.network, drivers);
  const block = blocks.get(scopes.defaultScope) ?? parseClusterBlock(job.ipam, scopes);
  blocks.set(scopes.defaultScope, block);
  return block;
}

function claimNamer({ scope }: ClusterBlock): (ip: Ip) => string {
  return (ip) => claimReference(claimName(scope, ip));
}

export function validateClusterBlock(job: AddressJob, drivers: readonly DriverTraits[]): readonly Warning[] {
  const block = blockOf(job, drivers);
  const requests = requestsOf(job);
  requestsByPool(block, requests);
  const outsiders = outsidersOf(block, requests);
  const unreserved = outsiders.map((ip) =>
    fieldWarning(
      ['ips'],
      `${formatCidr(ip)} is in none of the network's ranges, so it is added and not reserved`,
    ),
  );
  const plugin = pluginOf(job);
  // Another plugin, such as ptp, may route to the gateway itself.
  if (!drivers.some(({ name }) => plugin && name === typeOf(plugin)))
    return [...block.warnings, ...unreserved];
  const fixed = block.fixed.flatMap(({ address, gateway = '' }) => {
    const subnet = parseCidr(address);
    return subnet ? { subnet, gateway: parseIp(gateway) } : [];
  });
  const subnets = [...block.pools, ...fixed, ...outsiders.map((subnet) => ({ subnet }))];
  return [...block.warnings, ...unreserved, ...unreachableGateways(subnets, block.routes)];
}

/** Cluster-wide addresses for `whereabouts` and `patchbay` blocks. */
export class ClusterSource implements AddressSource {
  readonly name = CLUSTER_SOURCE;
  readonly servesPlugins = true;
  readonly needsNoSync = true;
  readonly leavesLinkAlone = true;
  readonly #deps: ClusterSourceDeps;
  readonly #claimer: Claimer;

  constructor(deps: ClusterSourceDeps) {
    this.#deps = deps;
    this.#claimer = new Claimer(deps);
  }

  accepts({ type }: JsonObject): boolean {
    return type === PLUGIN_TYPE || (type === 'whereabouts' && this.#deps.servesWhereabouts());
  }

  validate(job: AddressJob): string[] {
    return messagesOf(validateClusterBlock(job, this.#deps.drivers));
  }

  async claim(job: AddressJob, held: readonly LeasedAddress[]): Promise<Lease> {
    this.#deps.onUse?.();
    const block = blockOf(job, this.#deps.drivers);
    const claimOf = claimNamer(block);
    const granting = this.#requestOf(job, block, held).then((request) => this.#claimer.claim(request));
    const grants = await granting.catch((error: unknown) => {
      const unreachable = error instanceof Fault && error.reason === 'ApiUnavailable';
      throw unreachable ? faultAbout('no address can be claimed', error) : error;
    });
    const ips = grants.map(({ address, pool, retained }) => {
      const entry = leased(address, pool.gateway, claimOf(address));
      // What this sandbox has just been given is retained too, but nobody knows it by that address yet.
      const origin = held.find(({ claim }) => claim === entry.claim) ?? { retained };
      return origin.retained ? { ...entry, retained: true } : entry;
    });
    return {
      ips: [...ips, ...block.fixed, ...outsidersOf(block, requestsOf(job)).map((ip) => leased(ip))],
      routes: block.routes,
      ...(block.dns && { dns: block.dns }),
      ...(grants.some(({ shared }) => shared) && { quiet: true }),
    };
  }

  canReplace(job: AddressJob, entry: LeasedAddress): boolean {
    return entry.claim !== undefined && !entry.retained && !isRequested(job, entry);
  }

  async isShared({ attachment }: AddressJob, { claim }: LeasedAddress): Promise<boolean> {
    if (!claim || !migrates(retainerOf(attachment))) return false;
    // The other Pod may be using a migrating workload's address, so it gets the benefit of the doubt in an outage.
    return this.#deps.store.get(claim.slice(PREFIX.length)).then(
      (found) => (found?.spec.holders.length ?? 0) > 1,
      () => true,
    );
  }

  inherit(job: AddressJob, given: Lease): Lease {
    const block = blockOf(job, this.#deps.drivers);
    const outsiders = outsidersOf(block, requestsOf(job));
    const isUnreserved = (ip: Ip): boolean =>
      isFixed(block.fixed, ip) || outsiders.some((one) => sameIp(ip, one));
    return inheritedLease(given, (ip) => (isUnreserved(ip) ? undefined : claimNamer(block)(ip)));
  }

  async restore(job: AddressJob, lease: Lease): Promise<readonly LeasedAddress[]> {
    const block = blockOf(job, this.#deps.drivers);
    const claimant = this.#claimantOf(job);
    const lost: LeasedAddress[] = [];
    for (const { ip, entry } of reservedAs(claimNamer(block), lease.ips)) {
      const pool = block.pools.find(({ subnet }) => contains(subnet, ip));
      const { prefix } = pool?.subnet ?? ip;
      const outcome = await this.#deps.allocator.hold(block.scope, ip, { ...claimant, prefix }, 'restore');
      if (outcome.kind === 'taken') lost.push(entry);
      else if (pool) await this.#claimer.recordInWhereabouts(job, pool, ip, claimant.holder);
    }
    // A change that was rolled back leaves its own addresses retained.
    if (claimant.retainer?.kind === 'StatefulSet')
      await this.#claimer.retainOnly(claimant, claimant.retainer, claimNamesIn(lease));
    return lost;
  }

  async release(job: AddressJob, lease: Lease | undefined, keep: ReadonlySet<string>): Promise<void> {
    const { allocator, store, node } = this.#deps;
    const { holder } = this.#claimantOf(job);
    await this.#removeFromWhereabouts(job, lease, keep);
    if (lease) {
      for (const name of claimNamesIn(lease))
        if (!keep.has(claimReference(name))) await allocator.release(name, holder);
      return;
    }
    const isOwn = (one: Holder): boolean =>
      one.node === node && one.id === holder.id && one.interface === holder.interface;
    for (const claim of await store.list(nodeSelector(node))) {
      const { name } = claim.metadata;
      if (keep.has(claimReference(name)) || !claim.spec.holders.some(isOwn)) continue;
      await allocator.amend(name, (spec) => withoutHolders(spec, isOwn), claim);
    }
  }

  async #removeFromWhereabouts(
    job: AddressJob,
    lease: Lease | undefined,
    keep: ReadonlySet<string>,
  ): Promise<void> {
    const { holder } = this.#claimantOf(job);
    let block: ClusterBlock;
    try {
      block = blockOf(job, this.#deps.drivers);
    } catch {
      // Nothing was recorded for a block that does not parse, and its teardown must finish all the same.
      return;
    }
    const leaves = (ip: Ip, name?: string): boolean => {
      const claim = claimNamer(block)(ip);
      return (
        !keep.has(claim) && (lease ? lease.ips.some((one) => one.claim === claim) : name === holder.interface)
      );
    };
    for (const range of block.pools.flatMap((pool) => sharedRange(job, pool) ?? []))
      await this.#deps.whereabouts?.remove(range, holder, leaves);
  }

  #claimantOf({ attachment, live }: AddressJob): Claimant {
    const { id, pod } = attachment.sandbox;
    const owner = pod.name ? { pod: qualifiedName(pod), podUid: pod.uid } : {};
    return {
      holder: { node: this.#deps.node, id, interface: attachment.interface, ...owner },
      network: qualifiedName(attachment.network),
      retainer: retainerOf(attachment),
      live,
    };
  }

  async #requestOf(
    job: AddressJob,
    block: ClusterBlock,
    held: readonly LeasedAddress[],
  ): Promise<ClaimRequest> {
    const claimant = this.#claimantOf(job);
    const requestedIps = requestsByPool(block, requestsOf(job));
    const earlier = (await this.#deps.earlier?.of(claimant.network, job.ipam, block)) ?? NO_EARLIER;
    const { occupied, carried } = effectOf(earlier, block, claimant);
    const onNode = (await this.#deps.occupied?.(job.attachment)) ?? [];
    const isHeld = (ip: Ip): boolean => held.some(({ address }) => sameIp(ip, parseCidr(address)));
    const own = reservedAs(claimNamer(block), held);
    const answered = answeredFor(job);
    return {
      job,
      block,
      claimant,
      requestedIps,
      held: [...own.map(({ ip }) => ip), ...carried.filter(isHeld)],
      occupied: [
        ...impliedGateways(job, block.pools, this.#deps.drivers),
        ...onNode,
        ...occupied,
        ...answered,
      ],
      contested: own.flatMap(({ ip, entry }) => (!entry.retained && occupantOf(answered, ip) ? ip : [])),
      retained: [],
      retainedClaims: [],
    };
  }
}
