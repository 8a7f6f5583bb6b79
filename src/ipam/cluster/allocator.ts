import { Fault } from '../../model/fault.ts';
import { type Ip, parseIp } from '../../model/ip.ts';
import { quote } from '../../model/text.ts';
import { type AddressClaim, claimName, type Holder, windowOf, windowSelector } from './address-claim.ts';
import type { ClaimStore, Decision, Lister } from './claim-store.ts';
import {
  type Intervals,
  memberAt,
  nextFrom,
  roomyMember,
  single,
  sizeOf,
  subtract,
  union,
} from '../intervals.ts';
import {
  type Claimant,
  describeClaim,
  holds,
  joined,
  newClaim,
  type Right,
  withoutHolders,
} from './ownership.ts';
import type { Pool } from './pool.ts';

export type Outcome =
  | { readonly kind: 'held'; readonly shared: boolean }
  | { readonly kind: 'taken'; readonly why: string };

/** What a node believes about one family of a scope. It is only a hint: the create decides. */
interface Knowledge {
  taken: Intervals;
  /** Addresses that a create is under way for. */
  readonly trying: Set<bigint>;
  /** By pool: where to go on from, once the node's own stretch has run into another's. */
  readonly origins: Map<string, bigint>;
  /** By pool: until when it counts as full, unless this node frees an address. */
  readonly fullUntil: Map<string, number>;
}

/** One call's progress through a pool. */
interface Search {
  /** Windows that were listed during this call, by their first address. */
  readonly surveyed: Set<bigint>;
  /** Addresses that a create failed for. A claim that was made by hand has no label for a list to find. */
  readonly refused: bigint[];
  /** Set once hints no longer count: only what these lists show is taken, and finding nothing means a full pool. */
  afresh?: { readonly list: Lister; taken: Intervals };
}

export interface AllocatingNode {
  readonly name: string;
  readonly offset: () => number;
  /** Whether the node uses the address of this claim's name. After a restore of etcd, no claim may say so. */
  readonly inUse?: (name: string) => boolean;
}

const NAMED_HOLDERS = 3n;
/** Finding a pool full takes a list for each window. For a large pool, that answer is reused for a while. */
const FULL_FOR_MS = { perWindow: 400, least: 2000, most: 60_000 };

/**
 * One node's allocator. It takes the lowest address from the node's offset that it does not know to be taken,
 * at the cost of one create. After a collision it lists the window around a random place, and goes on near the
 * middle of a long gap there, which leaves room for whoever is filling that gap from below.
 */
export class Allocator {
  readonly #store: ClaimStore;
  readonly #node: AllocatingNode;
  /** The claims that this node holds, as last seen. */
  readonly #own = new Map<string, AddressClaim>();
  readonly #knowledge = new Map<string, Knowledge>();

  constructor(store: ClaimStore, node: AllocatingNode) {
    this.#store = store;
    this.#node = node;
  }

  /** Takes in a change that a watch of the node's claims saw. */
  observe(before: AddressClaim | undefined, after: AddressClaim | undefined): void {
    const name = (after ?? before)?.metadata.name ?? '';
    if (after || this.#own.get(name)?.metadata.uid === before?.metadata.uid) this.#note(name, after);
  }

  /** Claims any free address. One that is claimed although this call fails is found by its holder. */
  async allocate(pool: Pool, claimant: Claimant, avoided: readonly bigint[] = []): Promise<Ip> {
    const { scope, subnet } = pool;
    const known = this.#knowledgeOf(scope, subnet);
    const search: Search = { surveyed: new Set(), refused: [] };
    const used = [...avoided];
    if ((known.fullUntil.get(pool.name) ?? 0) > Date.now()) throw await this.#full(pool);
    for (;;) {
      const busy = union([...known.trying, ...search.refused, ...used].map(single));
      const open = subtract(pool.dynamic, busy);
      const untaken = (): Intervals => subtract(open, (search.afresh ?? known).taken);
      const free = untaken();
      const origin = known.origins.get(pool.name) ?? memberAt(pool.dynamic, this.#node.offset()) ?? 0n;
      const value = nextFrom(free, origin);
      if (value === undefined) {
        if (search.afresh) {
          const rest = Math.min(FULL_FOR_MS.most, search.surveyed.size * FULL_FOR_MS.perWindow);
          if (rest >= FULL_FOR_MS.least) known.fullUntil.set(pool.name, Date.now() + rest);
          throw await this.#full(pool);
        }
        search.afresh = { list: this.#store.freshLists(), taken: [] };
        search.surveyed.clear();
        known.taken = subtract(known.taken, pool.dynamic);
        continue;
      }
      const ip = { family: subnet.family, value };
      const wary = search.afresh !== undefined || search.refused.length > 0;
      const window = windowOf(value);
      const nearby = (): bigint | undefined => roomyMember(untaken(), window);
      if (this.#node.inUse?.(claimName(scope, ip))) used.push(value);
      else if (wary && !search.surveyed.has(window.first)) {
        await this.#survey(scope, ip, search);
        known.origins.set(pool.name, nearby() ?? memberAt(free, Math.random()) ?? value);
      } else if (await this.#attempt(scope, ip, claimant)) return ip;
      else {
        // Misses in a row suggest that others are filling this window right now.
        if (search.refused.push(value) % 4 === 0) search.surveyed.delete(window.first);
        const next = search.surveyed.has(window.first) ? nearby() : undefined;
        known.origins.set(pool.name, next ?? memberAt(free, Math.random()) ?? value);
      }
    }
  }

  /** Claims this very address, or joins its claim. `seen` is the claim, where the caller has just read it. */
  async hold(scope: string, ip: Ip, claimant: Claimant, right: Right, seen?: AddressClaim): Promise<Outcome> {
    let granted = false;
    const decide: Decision = (spec) => {
      const next = spec ? joined(spec, claimant, right) : newClaim(scope, ip, claimant);
      granted = next !== undefined;
      return next ?? spec;
    };
    const claim = await this.amend(claimName(scope, ip), decide, seen);
    if (!claim || granted) return { kind: 'held', shared: (claim?.spec.holders.length ?? 0) > 1 };
    return { kind: 'taken', why: describeClaim(claim.spec) };
  }

  /** Lets go of a claim, if this holder still has it. It stays for its other holders and its keeper. */
  async release(name: string, { node, id }: Pick<Holder, 'node' | 'id'>): Promise<void> {
    await this.amend(name, (spec) =>
      withoutHolders(spec, (holder) => holder.node === node && holder.id === id),
    );
  }

  async amend(name: string, decide: Decision, seen?: AddressClaim): Promise<AddressClaim | undefined> {
    const claim = await this.#store.amend(name, decide, seen ?? this.#own.get(name));
    this.#note(name, claim);
    return claim;
  }

  async #attempt(scope: string, ip: Ip, claimant: Claimant): Promise<boolean> {
    const known = this.#knowledgeOf(scope, ip);
    const name = claimName(scope, ip);
    known.trying.add(ip.value);
    try {
      const claim = await this.#store.create(name, newClaim(scope, ip, claimant));
      if (claim) this.#note(name, claim);
      else known.taken = union([...known.taken, single(ip.value)]);
      const { holder } = claimant;
      return holds(claim?.spec, holder) && claim?.spec.holders[0]?.interface === holder.interface;
    } finally {
      known.trying.delete(ip.value);
    }
  }

  async #survey(scope: string, ip: Ip, search: Search): Promise<void> {
    const selector = windowSelector(scope, ip);
    const claims = await (search.afresh?.list(selector) ?? this.#store.list(selector, '0'));
    const known = this.#knowledgeOf(scope, ip);
    const found = claims.flatMap(({ spec }) => parseIp(spec.address) ?? []).map(({ value }) => single(value));
    for (const view of search.afresh ? [known, search.afresh] : [known])
      view.taken = union([...subtract(view.taken, [windowOf(ip.value)]), ...found]);
    search.surveyed.add(windowOf(ip.value).first);
  }

  async #full({ scope, subnet, name, dynamic }: Pool): Promise<Fault> {
    const size = sizeOf(dynamic);
    const holders: string[] = [];
    for (const { first, last } of size <= NAMED_HOLDERS ? dynamic : []) {
      for (let value = first; value <= last; value++) {
        const claim = await this.#store.get(claimName(scope, { family: subnet.family, value }));
        if (claim) holders.push(`; ${describeClaim(claim.spec)}`);
      }
    }
    const pool = scope ? `${name} of ${quote(scope)}` : name;
    return new Fault(
      'AddressUnavailable',
      `the pool ${pool} is full (${size} of ${size} addresses in use${holders.join('')}); free one or widen the range`,
    );
  }

  #note(name: string, claim: AddressClaim | undefined): void {
    const spec = (claim ?? this.#own.get(name))?.spec;
    if (claim?.spec.holders.some(({ node }) => node === this.#node.name)) this.#own.set(name, claim);
    else this.#own.delete(name);
    const ip = spec && parseIp(spec.address);
    if (!ip) return;
    const known = this.#knowledgeOf(spec.scope ?? '', ip);
    const address = [single(ip.value)];
    if (!claim) known.fullUntil.clear();
    known.taken = claim ? union([...known.taken, ...address]) : subtract(known.taken, address);
  }

  #knowledgeOf(scope: string, { family }: Ip): Knowledge {
    const key = `${family}/${scope}`;
    const known = this.#knowledge.get(key) ?? {
      taken: [],
      trying: new Set(),
      origins: new Map(),
      fullUntil: new Map(),
    };
    this.#knowledge.set(key, known);
    return known;
  }
}
