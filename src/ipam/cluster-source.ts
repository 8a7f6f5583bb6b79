import type { KubeClient } from '../kube/client.ts';
import type { AddressJob, AddressSource, Lease, LeasedAddress } from '../model/address-source.ts';
import { qualifiedName } from '../model/attachment.ts';
import { asFault, Fault, faultAbout } from '../model/fault.ts';
import { type Cidr, formatCidr, formatIp, type Ip, parseCidr, parseIp } from '../model/ip.ts';
import { PLUGIN_TYPE } from '../model/names.ts';
import type { JsonObject } from '../model/schema.ts';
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
import { leased, sameIp } from './fields.ts';
import { keeperOf, publishAddresses, readIpamClaim } from './keepers.ts';
import { type Claimant, withoutHolders, withoutKeeper } from './ownership.ts';
import { gives, type Pool } from './pool.ts';
import { pluginOf, type Request, requestsOf, reservedAs } from './requests.ts';
import { defaultScopeOf } from './scopes.ts';
import { type ClusterBlock, parseClusterBlock, requestsByPool } from './whereabouts.ts';

export const CLUSTER_SOURCE = 'cluster';

export interface ClusterSourceParts {
  readonly node: string;
  readonly kube: KubeClient;
  readonly store: ClaimStore;
  readonly allocator: Allocator;
  /** False hands blocks of type `whereabouts` to the real plugin. */
  readonly servesWhereabouts: () => boolean;
  /** Called before each claim. */
  readonly onUse?: () => void;
}

/** What one claim goes by. */
interface Order {
  readonly block: ClusterBlock;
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

/** The names of the AddressClaims behind a lease. */
export function claimNamesIn(lease: Lease | undefined): string[] {
  return (lease?.ips ?? []).flatMap(({ claim }) =>
    claim?.startsWith(PREFIX) ? claim.slice(PREFIX.length) : [],
  );
}

function blockIn(job: AddressJob): ClusterBlock {
  return parseClusterBlock(job.ipam, defaultScopeOf(pluginOf(job), job.attachment.network));
}

function claimsIn({ scope }: ClusterBlock): (ip: Ip) => string {
  return (ip) => PREFIX + claimName(scope, ip);
}

/** Cluster-wide addresses for `whereabouts` and `patchbay` blocks. */
export class ClusterSource implements AddressSource {
  readonly name = CLUSTER_SOURCE;
  readonly servesPlugins = true;
  readonly #parts: ClusterSourceParts;

  constructor(parts: ClusterSourceParts) {
    this.#parts = parts;
  }

  accepts({ type }: JsonObject): boolean {
    return type === PLUGIN_TYPE || (type === 'whereabouts' && this.#parts.servesWhereabouts());
  }

  validate(job: AddressJob): readonly string[] {
    const block = blockIn(job);
    requestsByPool(block, requestsOf(job));
    return block.warnings;
  }

  async claim(job: AddressJob, held: readonly LeasedAddress[]): Promise<Lease> {
    this.#parts.onUse?.();
    const block = blockIn(job);
    const claimOf = claimsIn(block);
    const claimant = this.#claimantOf(job);
    const requests = requestsByPool(block, requestsOf(job));
    const order = {
      block,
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

  async restore(job: AddressJob, lease: Lease): Promise<readonly LeasedAddress[]> {
    const block = blockIn(job);
    const claimant = this.#claimantOf(job);
    const lost: LeasedAddress[] = [];
    for (const { ip, entry } of reservedAs(claimsIn(block), lease.ips)) {
      const outcome = await this.#parts.allocator.hold(block.scope, ip, claimant, 'restore');
      if (outcome.kind === 'taken') lost.push(entry);
    }
    // A change that was undone has left its own addresses kept.
    if (claimant.keeper?.kind === 'StatefulSet')
      await this.#keepOnly(claimant, claimant.keeper, claimNamesIn(lease));
    return lost;
  }

  async release(job: AddressJob, lease: Lease | undefined, keep: ReadonlySet<string>): Promise<void> {
    const { allocator, store, node } = this.#parts;
    const { holder } = this.#claimantOf(job);
    if (lease) {
      for (const name of claimNamesIn(lease))
        if (!keep.has(PREFIX + name)) await allocator.release(name, holder);
      return;
    }
    const isOwn = (one: Holder): boolean =>
      one.node === node && one.id === holder.id && one.interface === holder.interface;
    for (const claim of await store.list(nodeSelector(node))) {
      const { name } = claim.metadata;
      if (keep.has(PREFIX + name) || !claim.spec.holders.some(isOwn)) continue;
      await allocator.amend(name, (spec) => withoutHolders(spec, isOwn), claim);
    }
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

  async #insist({ claimant, held, keptClaims }: Order, pool: Pool, ip: Request): Promise<Grant> {
    const right = held.some((own) => sameIp(own, ip)) ? 'take-over' : 'request';
    const seen = keptClaims.find(({ metadata }) => metadata.name === claimName(pool.scope, ip));
    const outcome = await this.#parts.allocator.hold(pool.scope, ip, claimant, right, seen);
    if (outcome.kind === 'taken')
      throw new Fault('AddressUnavailable', `${outcome.why}; the Pod gets it once it is free`);
    return { address: { ...ip, prefix: ip.prefix ?? pool.subnet.prefix }, pool, shared: outcome.shared };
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
    return grant(await allocator.allocate(pool, order.claimant));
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

/** An IPAMClaim stands for one interface, on one network, whose addresses do not change. */
function refuseMisuse(
  order: Order,
  keeper: Keeper,
  published: readonly Ip[],
  claims: readonly AddressClaim[],
): void {
  const refuse = (why: string): Fault =>
    new Fault('InvalidAnnotation', `IPAMClaim ${qualifiedName(keeper)} ${why}`);
  const foreign = claims.find(({ spec }) => spec.network !== order.claimant.network);
  if (foreign)
    throw refuse(`keeps an address on ${foreign.spec.network}; use another IPAMClaim for this network`);
  const stranded = published.find((ip) => !order.block.pools.some((pool) => gives(pool, 'usable', ip)));
  if (stranded)
    throw refuse(
      `keeps ${formatIp(stranded)}, which is in none of the network's ranges; restore the range, or use another IPAMClaim`,
    );
  for (const [at, pool] of order.block.pools.entries()) {
    const requests = order.requests[at] ?? [];
    const kept = published.find((ip) => gives(pool, 'usable', ip));
    const other = requests.find((ip) => !published.some((one) => sameIp(one, ip)));
    if (kept && other)
      throw refuse(`keeps ${formatIp(kept)}, not ${formatIp(other)}; remove "ips", or use another IPAMClaim`);
  }
}
