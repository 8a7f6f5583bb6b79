import type { KubeClient } from '../../kube/client.ts';
import type { AddressJob, AddressSource, Lease, LeasedAddress } from '../../model/address-source.ts';
import { qualifiedName } from '../../model/attachment.ts';
import { asFault, Fault, faultAbout } from '../../model/fault.ts';
import { type Cidr, contains, formatCidr, type Ip, parseCidr, parseIp } from '../../model/ip.ts';
import { memoized } from '../../model/memo.ts';
import { PLUGIN_TYPE } from '../../model/names.ts';
import type { JsonObject } from '../../model/schema.ts';
import {
  type AddressClaim,
  claimName,
  type Holder,
  type Keeper,
  keeperSelector,
  nodeSelector,
} from './address-claim.ts';
import type { Allocator } from './allocator.ts';
import type { ClaimStore, Decision } from './claim-store.ts';
import { leased, sameIp } from '../fields.ts';
import { keeperOf, publishAddresses, readIpamClaim, refuseMisuse } from './retainers.ts';
import { type Claimant, holds, withoutHolders, withoutKeeper } from './ownership.ts';
import { gives, type Pool } from './pool.ts';
import { inheritedLease, pluginOf, type Request, requestsOf, reservedAs } from '../requests.ts';
import { defaultScopeOf } from './scopes.ts';
import type { Book, WhereaboutsRecords } from '../whereabouts/records.ts';
import { type ClusterBlock, parseClusterBlock, requestsByPool } from './config.ts';

export const CLUSTER_SOURCE = 'cluster';

export interface ClusterSourceParts {
  readonly node: string;
  readonly kube: KubeClient;
  readonly store: ClaimStore;
  readonly allocator: Allocator;
  readonly whereabouts?: WhereaboutsRecords;
  /** False hands blocks of type `whereabouts` to the real plugin. */
  readonly servesWhereabouts: () => boolean;
  /** Called before each claim. */
  readonly onUse?: () => void;
}

/** What one claim goes by. */
interface Order {
  readonly block: ClusterBlock;
  /** For each pool, or none. */
  readonly books: readonly Book[];
  readonly claimant: Claimant;
  readonly requests: readonly (readonly Request[])[];
  readonly held: readonly Ip[];
  /** Addresses that are the keeper's, best first. */
  readonly kept: readonly Ip[];
  readonly keptClaims: readonly AddressClaim[];
}

interface Grant {
  readonly address: Cidr;
  readonly pool: Pool;
  readonly shared: boolean;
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

function blockIn(job: AddressJob): ClusterBlock {
  const [blocks, scope] = [blocksByScope(job.ipam), defaultScopeOf(pluginOf(job), job.attachment.network)];
  const block = blocks.get(scope) ?? parseClusterBlock(job.ipam, scope);
  blocks.set(scope, block);
  return block;
}

/** The ranges that the real Whereabouts may be serving on other nodes. */
function booksOf({ ipam, attachment }: AddressJob, { pools }: ClusterBlock): Book[] {
  const sliced = Boolean(ipam['node_slice_size']);
  return ipam['type'] === 'whereabouts' && attachment.sandbox.pod.name
    ? pools.map((pool) => ({ ...pool, sliced }))
    : [];
}

function claimsIn({ scope }: ClusterBlock): (ip: Ip) => string {
  return (ip) => claimReference(claimName(scope, ip));
}

export function validateClusterBlock(job: AddressJob): readonly string[] {
  const block = blockIn(job);
  requestsByPool(block, requestsOf(job));
  return block.warnings;
}

/** Cluster-wide addresses for `whereabouts` and `patchbay` blocks. */
export class ClusterSource implements AddressSource {
  readonly name = CLUSTER_SOURCE;
  readonly validate = validateClusterBlock;
  readonly servesPlugins = true;
  readonly #parts: ClusterSourceParts;

  constructor(parts: ClusterSourceParts) {
    this.#parts = parts;
  }

  accepts({ type }: JsonObject): boolean {
    return type === PLUGIN_TYPE || (type === 'whereabouts' && this.#parts.servesWhereabouts());
  }

  async claim(job: AddressJob, held: readonly LeasedAddress[]): Promise<Lease> {
    this.#parts.onUse?.();
    const block = blockIn(job);
    const claimOf = claimsIn(block);
    const claimant = this.#claimantOf(job);
    const requests = requestsByPool(block, requestsOf(job));
    const order = {
      block,
      books: booksOf(job, block),
      claimant,
      requests,
      held: reservedAs(claimOf, held).map(({ ip }) => ip),
      kept: [],
      keptClaims: [],
    };
    const granting = claimant.keeper ? this.#grantKept(job, order, claimant.keeper) : this.#grant(order);
    const grants = await granting.catch((error: unknown) => {
      const away = error instanceof Fault && error.reason === 'ApiUnavailable';
      throw away ? faultAbout('no address can be claimed', error) : error;
    });
    const ips = grants.map(({ address, pool }) => leased(address, pool.gateway, claimOf(address)));
    return {
      ips: [...ips, ...block.fixed],
      routes: block.routes,
      ...(block.dns && { dns: block.dns }),
      ...(grants.some(({ shared }) => shared) && { quiet: true }),
    };
  }

  inherit(job: AddressJob, given: Lease): Lease {
    const block = blockIn(job);
    const isFixed = (ip: Ip): boolean => block.fixed.some(({ address }) => sameIp(ip, parseCidr(address)));
    return inheritedLease(given, (ip) => (isFixed(ip) ? undefined : claimsIn(block)(ip)));
  }

  async restore(job: AddressJob, lease: Lease): Promise<readonly LeasedAddress[]> {
    const block = blockIn(job);
    const claimant = this.#claimantOf(job);
    const lost: LeasedAddress[] = [];
    for (const { ip, entry } of reservedAs(claimsIn(block), lease.ips)) {
      const outcome = await this.#parts.allocator.hold(block.scope, ip, claimant, 'restore');
      const book = booksOf(job, block).find(({ subnet }) => contains(subnet, ip));
      if (outcome.kind === 'taken') lost.push(entry);
      else if (book) await this.#parts.whereabouts?.enter(book, ip, claimant.holder);
    }
    // A change that was undone has left its own addresses kept.
    if (claimant.keeper?.kind === 'StatefulSet')
      await this.#keepOnly(claimant, claimant.keeper, claimNamesIn(lease));
    return lost;
  }

  async release(job: AddressJob, lease: Lease | undefined, keep: ReadonlySet<string>): Promise<void> {
    const { allocator, store, node } = this.#parts;
    const { holder } = this.#claimantOf(job);
    await this.#withdraw(job, lease, keep);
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

  async #withdraw(job: AddressJob, lease: Lease | undefined, keep: ReadonlySet<string>): Promise<void> {
    const { holder } = this.#claimantOf(job);
    let block: ClusterBlock;
    try {
      block = blockIn(job);
    } catch {
      // Nothing was entered for a block that does not parse, and its teardown must finish all the same.
      return;
    }
    const leaves = (ip: Ip, name?: string): boolean => {
      const claim = claimsIn(block)(ip);
      return (
        !keep.has(claim) && (lease ? lease.ips.some((one) => one.claim === claim) : name === holder.interface)
      );
    };
    for (const book of booksOf(job, block)) await this.#parts.whereabouts?.withdraw(book, holder, leaves);
  }

  #claimantOf({ attachment }: AddressJob): Claimant {
    const { id, pod } = attachment.sandbox;
    const owner = pod.name ? { pod: qualifiedName(pod), podUid: pod.uid } : {};
    return {
      holder: { node: this.#parts.node, id, interface: attachment.interface, ...owner },
      network: qualifiedName(attachment.network),
      keeper: keeperOf(attachment),
    };
  }

  /** Pools are served in turn, so that no create is still under way when one of them fails. */
  async #grant(order: Order): Promise<Grant[]> {
    const grants: Grant[] = [];
    for (const [at, pool] of order.block.pools.entries()) {
      const requests = order.requests[at] ?? [];
      for (const ip of requests) grants.push(await this.#insist(order, pool, ip));
      if (requests.length > 0) continue;
      const spoken = [...order.requests.flat(), ...grants.map(({ address }) => address)];
      const open = (ip: Ip): boolean => !spoken.some((other) => sameIp(ip, other));
      grants.push(await this.#choose(order, pool, open));
    }
    return grants;
  }

  async #insist(order: Order, pool: Pool, ip: Request): Promise<Grant> {
    const { claimant, held, keptClaims } = order;
    const right = held.some((own) => sameIp(own, ip)) ? 'take-over' : 'request';
    const seen = keptClaims.find(({ metadata }) => metadata.name === claimName(pool.scope, ip));
    const outcome = await this.#parts.allocator.hold(pool.scope, ip, claimant, right, seen);
    const shared = outcome.kind === 'held' && outcome.shared;
    const refusal = outcome.kind === 'taken' ? outcome.why : !shared && (await this.#enter(order, pool, ip));
    if (refusal) throw new Fault('AddressUnavailable', `${refusal}; the Pod gets it once it is free`);
    return { address: { ...ip, prefix: ip.prefix ?? pool.subnet.prefix }, pool, shared };
  }

  /** Who has the address in Whereabouts' records, if not the claimant. */
  async #enter({ block, books, claimant }: Order, pool: Pool, ip: Ip): Promise<string | undefined> {
    const book = books[block.pools.indexOf(pool)];
    return book && this.#parts.whereabouts?.enter(book, ip, claimant.holder);
  }

  async #allocate(order: Order, pool: Pool): Promise<Ip> {
    const { allocator, whereabouts } = this.#parts;
    const book = order.books[order.block.pools.indexOf(pool)];
    const taken = book && (await whereabouts?.taken(book));
    for (;;) {
      const ip = await allocator.allocate(pool, order.claimant, taken);
      if (!taken || !(await this.#enter(order, pool, ip))) return ip;
      taken.push(ip.value);
      await allocator.amend(claimName(pool.scope, ip), (spec) =>
        holds(spec, order.claimant.holder) ? undefined : spec,
      );
    }
  }

  /** The keeper's address, else one that the sandbox holds, else a free one. */
  async #choose(order: Order, pool: Pool, open: (ip: Ip) => boolean): Promise<Grant> {
    const { allocator } = this.#parts;
    const kept = order.kept.filter(open);
    const own = kept.find((ip) => gives(pool, 'dynamic', ip)) ?? kept.find((ip) => gives(pool, 'usable', ip));
    if (own) return this.#insist(order, pool, { family: own.family, value: own.value });
    const grant = ({ value }: Ip): Grant => ({ address: { ...pool.subnet, value }, pool, shared: false });
    for (const ip of order.held.filter((one) => open(one) && gives(pool, 'dynamic', one))) {
      if ((await allocator.hold(pool.scope, ip, order.claimant, 'take-over')).kind === 'held')
        return grant(ip);
    }
    return grant(await this.#allocate(order, pool));
  }

  /** Takes the keeper off the other claims that it has, unless another Pod uses them. */
  async #keepOnly({ holder }: Claimant, keeper: Keeper, names: readonly string[]): Promise<void> {
    const { store, allocator } = this.#parts;
    const unkeep: Decision = (spec) =>
      spec?.holders.every(({ id }) => id === holder.id) ? withoutKeeper(spec, keeper) : spec;
    for (const claim of await store.list(keeperSelector(keeper))) {
      if (!names.includes(claim.metadata.name)) await allocator.amend(claim.metadata.name, unkeep, claim);
    }
  }

  /** Of two Pods that are first with one IPAMClaim, the one that writes its status decides the addresses. */
  async #grantKept(job: AddressJob, order: Order, keeper: Keeper): Promise<Grant[]> {
    const { kube, store, allocator } = this.#parts;
    const outrun = new Set<string>();
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const ipamClaim = keeper.kind === 'IPAMClaim' ? await readIpamClaim(kube, keeper) : undefined;
      const keptClaims = await store.list(keeperSelector(keeper));
      const published = (ipamClaim?.status?.ips ?? []).flatMap(
        (text) => parseCidr(text) ?? parseIp(text) ?? [],
      );
      if (ipamClaim) refuseMisuse(order, keeper, published, keptClaims);
      const inScope = keptClaims.filter(({ spec }) => (spec.scope ?? '') === order.block.scope);
      const kept = [...published, ...inScope.flatMap(({ spec }) => parseIp(spec.address) ?? [])];
      const grants = await this.#grant({ ...order, kept, keptClaims }).catch(async (error: unknown) => {
        // All or none: the keeper must not be left with the first range's address alone.
        const before = keptClaims.map(({ metadata }) => metadata.name);
        if (asFault(error).reason === 'AddressUnavailable')
          await this.#keepOnly(order.claimant, keeper, before);
        throw error;
      });
      const ips = grants.map(({ address }) => formatCidr(address));
      const granted = new Map(grants.map(({ address, pool }) => [claimName(pool.scope, address), address]));
      if (ipamClaim && !(await publishAddresses(kube, ipamClaim, ips, job.attachment.sandbox.pod.name))) {
        for (const [name, ip] of granted) if (!order.held.some((own) => sameIp(own, ip))) outrun.add(name);
        continue;
      }
      for (const claim of keptClaims.filter(({ metadata }) => !granted.has(metadata.name)))
        await allocator.amend(claim.metadata.name, (spec) => withoutKeeper(spec, keeper), claim);
      for (const name of outrun) if (!granted.has(name)) await allocator.release(name, order.claimant.holder);
      return grants;
    }
    throw new Fault(
      'ApiRefused',
      `IPAMClaim ${qualifiedName(keeper)} keeps changing; it will be tried again`,
    );
  }
}
