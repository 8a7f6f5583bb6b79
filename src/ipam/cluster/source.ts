import type { KubeClient } from '../../kube/client.ts';
import type { AddressJob, AddressSource } from '../../model/address-source.ts';
import type { Lease, LeasedAddress } from '../../model/lease.ts';
import { qualifiedName } from '../../model/attachment.ts';
import { asFault, Fault, faultAbout, messagesOf, type Warning } from '../../model/fault.ts';
import { type Cidr, contains, formatCidr, type Ip, parseCidr, parseIp } from '../../model/ip.ts';
import { memoized } from '../../model/memo.ts';
import { PLUGIN_TYPE } from '../../model/names.ts';
import type { JsonObject } from '../../model/schema.ts';
import type { DriverTraits } from '../driver-traits.ts';
import {
  type AddressClaim,
  claimName,
  type Holder,
  type Retainer,
  retainerSelector,
  nodeSelector,
} from './address-claim.ts';
import type { Allocator } from './allocator.ts';
import type { ClaimStore, Decision } from './claim-store.ts';
import { leased, sameIp } from '../fields.ts';
import { retainerOf, publishAddresses, readIpamClaim, checkIpamClaimUse } from './retainers.ts';
import { type Claimant, holds, migrates, withoutHolders, withoutRetainer } from './ownership.ts';
import { type EarlierClaims, effectOf, NO_EARLIER } from './earlier-claims.ts';
import {
  answeredFor,
  explainFull,
  impliedGateways,
  type Occupied,
  type OccupiedLookup,
  occupantOf,
  requireUnoccupied,
} from '../occupied.ts';
import { gives, type Pool, without } from './pool.ts';
import {
  inheritedLease,
  isRequested,
  pluginOf,
  type RequestedIp,
  requestsOf,
  reservedAs,
} from '../requests.ts';
import { scopeRulesOf } from './scopes.ts';
import type { WhereaboutsRange, WhereaboutsRecords } from '../whereabouts/records.ts';
import { type ClusterBlock, parseClusterBlock, requestsByPool } from './config.ts';

export const CLUSTER_SOURCE = 'cluster';

export interface ClusterSourceDeps {
  readonly node: string;
  readonly kube: KubeClient;
  readonly store: ClaimStore;
  readonly allocator: Allocator;
  readonly whereabouts?: WhereaboutsRecords;
  readonly drivers: readonly DriverTraits[];
  readonly earlier?: EarlierClaims;
  readonly occupied?: OccupiedLookup;
  /** False hands blocks of type `whereabouts` to the real plugin. */
  readonly servesWhereabouts: () => boolean;
  /** Called before each claim. */
  readonly onUse?: () => void;
}

/** The inputs of one call to `claim`. */
interface ClaimRequest {
  readonly job: AddressJob;
  readonly block: ClusterBlock;
  readonly claimant: Claimant;
  /** For each pool, the addresses that were asked for. */
  readonly requestedIps: readonly (readonly RequestedIp[])[];
  /** Addresses that the sandbox has already. */
  readonly held: readonly Ip[];
  readonly occupied: readonly Occupied[];
  /** Those that the sandbox was given and gives up, since another machine answers for them. */
  readonly contested: readonly Ip[];
  /** The retainer's addresses, in order of preference. */
  readonly retained: readonly Ip[];
  readonly retainedClaims: readonly AddressClaim[];
}

interface Grant {
  readonly address: Cidr;
  readonly pool: Pool;
  readonly shared: boolean;
  /** The retainer had it before this call, and no other Pod has it now. */
  readonly retained?: boolean;
}

const PREFIX = 'addressclaim/';
const MAX_ROUNDS = 5;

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

/** The pool as Whereabouts knows it, if the real plugin may be serving it on other nodes. */
function sharedRange(
  { ipam, attachment }: AddressJob,
  { scope, subnet }: Pool,
): WhereaboutsRange | undefined {
  if (ipam['type'] !== 'whereabouts' || !attachment.sandbox.pod.name) return undefined;
  return { scope, subnet, sliced: Boolean(ipam['node_slice_size']) };
}

function claimNamer({ scope }: ClusterBlock): (ip: Ip) => string {
  return (ip) => claimReference(claimName(scope, ip));
}

export function validateClusterBlock(job: AddressJob, drivers: readonly DriverTraits[]): readonly Warning[] {
  const block = blockOf(job, drivers);
  requestsByPool(block, requestsOf(job));
  return block.warnings;
}

/** Cluster-wide addresses for `whereabouts` and `patchbay` blocks. */
export class ClusterSource implements AddressSource {
  readonly name = CLUSTER_SOURCE;
  readonly servesPlugins = true;
  readonly #deps: ClusterSourceDeps;

  constructor(deps: ClusterSourceDeps) {
    this.#deps = deps;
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
    const granting = this.#requestOf(job, block, held).then((request) => {
      const { retainer } = request.claimant;
      return retainer ? this.#grantRetained(request, retainer) : this.#grant(request);
    });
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
      ips: [...ips, ...block.fixed],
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
    const isFixed = (ip: Ip): boolean => block.fixed.some(({ address }) => sameIp(ip, parseCidr(address)));
    return inheritedLease(given, (ip) => (isFixed(ip) ? undefined : claimNamer(block)(ip)));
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
      else if (pool) await this.#recordInWhereabouts(job, pool, ip);
    }
    // A change that was rolled back leaves its own addresses retained.
    if (claimant.retainer?.kind === 'StatefulSet')
      await this.#retainOnly(claimant, claimant.retainer, claimNamesIn(lease));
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

  #claimantOf({ attachment }: AddressJob): Claimant {
    const { id, pod } = attachment.sandbox;
    const owner = pod.name ? { pod: qualifiedName(pod), podUid: pod.uid } : {};
    return {
      holder: { node: this.#deps.node, id, interface: attachment.interface, ...owner },
      network: qualifiedName(attachment.network),
      retainer: retainerOf(attachment),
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

  /** Pools are served in turn, so that no create is still under way when one of them fails. */
  async #grant(request: ClaimRequest): Promise<Grant[]> {
    const grants: Grant[] = [];
    for (const [at, pool] of request.block.pools.entries()) {
      const inPool = { ...request, claimant: { ...request.claimant, prefix: pool.subnet.prefix } };
      const requestedIps = request.requestedIps[at] ?? [];
      for (const ip of requestedIps) grants.push(await this.#claimExact(inPool, pool, ip));
      if (requestedIps.length > 0) continue;
      const assigned = [...request.requestedIps.flat(), ...grants.map(({ address }) => address)];
      const isUnassigned = (ip: Ip): boolean => !assigned.some((other) => sameIp(ip, other));
      grants.push(await this.#claimAny(inPool, pool, isUnassigned));
    }
    return grants;
  }

  async #claimExact(request: ClaimRequest, pool: Pool, ip: RequestedIp): Promise<Grant> {
    const { claimant, held, retainedClaims } = request;
    requireUnoccupied(request.occupied, ip);
    const mode = held.some((own) => sameIp(own, ip)) ? 'take-over' : 'request';
    const seen = retainedClaims.find(({ metadata }) => metadata.name === claimName(pool.scope, ip));
    const outcome = await this.#deps.allocator.hold(pool.scope, ip, claimant, mode, seen);
    const unavailable = (why: string): Fault =>
      new Fault('AddressUnavailable', `${why}; the Pod gets it once it is free`);
    if (outcome.kind === 'taken') throw unavailable(outcome.why);
    const { shared } = outcome;
    const conflict = shared ? undefined : await this.#recordInWhereabouts(request.job, pool, ip);
    if (conflict) throw unavailable(conflict);
    return { address: { ...ip, prefix: ip.prefix ?? pool.subnet.prefix }, pool, shared };
  }

  /** If Whereabouts has given the address to another Pod, returns a message that says so. */
  async #recordInWhereabouts(job: AddressJob, pool: Pool, ip: Ip): Promise<string | undefined> {
    const range = sharedRange(job, pool);
    return range && this.#deps.whereabouts?.add(range, ip, this.#claimantOf(job).holder);
  }

  async #allocate(request: ClaimRequest, pool: Pool): Promise<Ip> {
    const { allocator, whereabouts } = this.#deps;
    const range = sharedRange(request.job, pool);
    const taken = range && (await whereabouts?.taken(range));
    for (;;) {
      const ip = await allocator.allocate(pool, request.claimant, taken);
      if (!taken || !(await this.#recordInWhereabouts(request.job, pool, ip))) return ip;
      taken.push(ip.value);
      await allocator.amend(claimName(pool.scope, ip), (spec) =>
        holds(spec, request.claimant.holder) ? undefined : spec,
      );
    }
  }

  /** The retainer's address, else one that the sandbox holds, else a free one. */
  async #claimAny(request: ClaimRequest, pool: Pool, isUnassigned: (ip: Ip) => boolean): Promise<Grant> {
    const { allocator } = this.#deps;
    const contested = request.contested.filter((ip) => contains(pool.subnet, ip));
    const retained = request.retained.filter(
      (ip) => isUnassigned(ip) && !contested.some((one) => sameIp(one, ip)),
    );
    const own =
      retained.find((ip) => gives(pool, 'dynamic', ip)) ?? retained.find((ip) => gives(pool, 'usable', ip));
    if (own) {
      const kept = await this.#claimExact(request, pool, { family: own.family, value: own.value });
      return { ...kept, retained: !kept.shared };
    }
    const grant = ({ value }: Ip): Grant => ({ address: { ...pool.subnet, value }, pool, shared: false });
    const open = without(pool, request.occupied);
    for (const ip of request.held.filter((one) => isUnassigned(one) && gives(open, 'dynamic', one))) {
      if ((await allocator.hold(pool.scope, ip, request.claimant, 'take-over')).kind === 'held')
        return grant(ip);
    }
    if (contested.length > 0) allocator.moveElsewhere(pool);
    const ip = await this.#allocate(request, open).catch((error: unknown) => {
      throw explainFull(error, pool, request.occupied);
    });
    return grant(ip);
  }

  /** Removes the retainer from all its claims but the named ones, unless another Pod uses them. */
  async #retainOnly({ holder }: Claimant, retainer: Retainer, names: readonly string[]): Promise<void> {
    const { store, allocator } = this.#deps;
    const unretain: Decision = (spec) =>
      spec?.holders.every(({ id }) => id === holder.id) ? withoutRetainer(spec, retainer) : spec;
    for (const claim of await store.list(retainerSelector(retainer))) {
      if (!names.includes(claim.metadata.name)) await allocator.amend(claim.metadata.name, unretain, claim);
    }
  }

  /** If two Pods race to use a new IPAMClaim, the one that writes its status first decides the addresses. */
  async #grantRetained(request: ClaimRequest, retainer: Retainer): Promise<Grant[]> {
    const { kube, store, allocator } = this.#deps;
    const { pod } = request.job.attachment.sandbox;
    const superseded = new Set<string>();
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const ipamClaim = retainer.kind === 'IPAMClaim' ? await readIpamClaim(kube, retainer) : undefined;
      const retainedClaims = await store.list(retainerSelector(retainer));
      const published = (ipamClaim?.status?.ips ?? []).flatMap(
        (text) => parseCidr(text) ?? parseIp(text) ?? [],
      );
      if (ipamClaim) checkIpamClaimUse(request, retainer, published, retainedClaims);
      // Also those from before a change of `network_name`, which move to the new scope.
      const kept = retainedClaims.filter(
        ({ spec }) => (spec.scope ?? '') === request.block.scope || spec.network === request.claimant.network,
      );
      const retained = [...published, ...kept.flatMap(({ spec }) => parseIp(spec.address) ?? [])];
      const grants = await this.#grant({ ...request, retained, retainedClaims }).catch(
        async (error: unknown) => {
          // All or none: the retainer must not be left with the first range's address alone.
          const before = retainedClaims.map(({ metadata }) => metadata.name);
          if (asFault(error).reason === 'AddressUnavailable')
            await this.#retainOnly(request.claimant, retainer, before);
          throw error;
        },
      );
      const ips = grants.map(({ address }) => formatCidr(address));
      const granted = new Map(grants.map(({ address, pool }) => [claimName(pool.scope, address), address]));
      if (ipamClaim && !(await publishAddresses(kube, ipamClaim, ips, pod.name))) {
        for (const [name, ip] of granted)
          if (!request.held.some((own) => sameIp(own, ip))) superseded.add(name);
        continue;
      }
      for (const claim of retainedClaims.filter(({ metadata }) => !granted.has(metadata.name)))
        await allocator.amend(claim.metadata.name, (spec) => withoutRetainer(spec, retainer), claim);
      for (const name of superseded)
        if (!granted.has(name)) await allocator.release(name, request.claimant.holder);
      return grants;
    }
    throw new Fault(
      'ApiRefused',
      `IPAMClaim ${qualifiedName(retainer)} keeps changing; it will be tried again`,
    );
  }
}
