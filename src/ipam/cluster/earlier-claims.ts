// The claims that a network's Pods made before its range or its `network_name` was edited.
import { same } from '../../model/equality.ts';
import { type Ip, parseIp } from '../../model/ip.ts';
import type { JsonObject } from '../../model/schema.ts';
import { type Occupied, outOfReach, usedBeforeEdit } from '../occupied.ts';
import {
  type AddressClaim,
  earlierSelector,
  type ClaimSpec,
  subnetOf,
  subnetSelector,
} from './address-claim.ts';
import type { ClaimStore } from './claim-store.ts';
import type { ClusterBlock } from './config.ts';
import { type Claimant, holds, migrates } from './ownership.ts';

export interface Earlier {
  /** The network's own claims. */
  readonly own: readonly ClaimSpec[];
  /** All claims of the pools that it left with its scope. The networks that shared one may have moved with it. */
  readonly shared: readonly ClaimSpec[];
}

export const NO_EARLIER: Earlier = { own: [], shared: [] };

/** Only a node that has not seen the edit yet adds such a claim, so an empty answer holds for long. */
const REUSE_MS = { none: 60_000, some: 2000 };

const specsOf = (claims: readonly AddressClaim[]): ClaimSpec[] => claims.map(({ spec }) => spec);

export class EarlierClaims {
  readonly #store: ClaimStore;
  /** By `ipam` block, which is a new object after each edit of its network. */
  readonly #answers = new WeakMap<
    JsonObject,
    { network: string; earlier: Promise<Earlier>; until: number }
  >();

  constructor(store: ClaimStore) {
    this.#store = store;
  }

  async of(network: string, ipam: JsonObject, block: ClusterBlock): Promise<Earlier> {
    const known = this.#answers.get(ipam);
    if (known?.network === network && performance.now() < known.until) return known.earlier;
    const answer = { network, earlier: this.#list(network, block), until: Infinity };
    this.#answers.set(ipam, answer);
    let reuseMs = 0;
    try {
      reuseMs = (await answer.earlier).own.length > 0 ? REUSE_MS.some : REUSE_MS.none;
      return await answer.earlier;
    } finally {
      answer.until = performance.now() + reuseMs;
    }
  }

  async #list(network: string, { scope, pools }: ClusterBlock): Promise<Earlier> {
    if (pools.length === 0) return NO_EARLIER;
    const own = specsOf(await this.#store.list(earlierSelector(network, pools), '0'));
    const left = own.filter((spec) => (spec.scope ?? '') !== scope);
    return { own, shared: left.length > 0 ? specsOf(await this.#store.list(subnetSelector(left), '0')) : [] };
  }
}

function belongsTo(spec: ClaimSpec, { holder, retainer }: Claimant): boolean {
  if (holds(spec, holder)) return true;
  const mayJoin = migrates(retainer) || spec.holders.length === 0;
  return retainer !== undefined && same(spec.keeper, retainer) && mayJoin;
}

const addressesIn = (specs: readonly ClaimSpec[]): Ip[] =>
  specs.flatMap(({ address }) => parseIp(address) ?? []);

/** What the earlier claims keep from this claimant, and the addresses among them that are its own. */
export function effectOf(
  { own, shared }: Earlier,
  { scope, pools }: ClusterBlock,
  claimant: Claimant,
): { occupied: Occupied[]; carried: Ip[] } {
  const carried = addressesIn(own.filter((spec) => belongsTo(spec, claimant)));
  const others = own.filter((spec) => !belongsTo(spec, claimant));
  const elsewhere = others.filter((spec) => (spec.scope ?? '') !== scope);
  const foreign = shared.filter(({ network }) => network !== claimant.network);
  // A Pod that is itself moving on from an earlier range must not wait for the others to go first.
  const running = carried.length > 0 ? [] : others.filter(({ holders }) => holders.length > 0);
  const subnets = pools.map(({ subnet }) => subnet);
  const occupied = [
    ...outOfReach(
      subnets,
      running.flatMap((spec) => subnetOf(spec) ?? []),
    ),
    ...addressesIn(elsewhere).map(usedBeforeEdit),
    ...addressesIn(foreign).map((ip) => ({ ...usedBeforeEdit(ip), givenOnRequest: true })),
  ];
  return { occupied, carried };
}
