// Who may have an address. Each function takes a claim as it is, or undefined for none, and gives it as it should be.
import { formatIp, type Ip } from '../../model/ip.ts';
import { same } from '../../model/equality.ts';
import { printable } from '../../model/text.ts';
import type { ClaimSpec, Holder, Keeper } from './address-claim.ts';

export interface Claimant {
  readonly holder: Holder;
  readonly network: string;
  readonly keeper?: Keeper | undefined;
}

/**
 * - `request`: an address that is free, or kept for the claimant.
 * - `take-over`: also one that the claimant's sandbox has on another interface.
 * - `restore`: one that the claimant is using, whatever keeps it.
 */
export type Right = 'request' | 'take-over' | 'restore';

export function newClaim(scope: string, ip: Ip, { holder, network, keeper }: Claimant): ClaimSpec {
  return { address: formatIp(ip), scope: scope || undefined, network, holders: [holder], keeper };
}

export function holds(spec: ClaimSpec | undefined, { node, id }: Pick<Holder, 'node' | 'id'>): boolean {
  return spec?.holders.some((holder) => holder.node === node && holder.id === id) ?? false;
}

/** The claim with the claimant among its holders, or undefined where it has no right to that. */
export function joined(
  spec: ClaimSpec,
  { holder, network, keeper }: Claimant,
  right: Right,
): ClaimSpec | undefined {
  const own = spec.holders.find(({ node, id }) => node === holder.node && id === holder.id);
  const others = spec.holders.filter((other) => other !== own);
  const keptForIt = keeper !== undefined && same(spec.keeper, keeper);
  if (!own) {
    const open = keptForIt && (keeper.kind === 'IPAMClaim' || others.length === 0);
    return open ? { ...spec, holders: [...others, holder] } : undefined;
  }
  if (right === 'request' && own.interface !== holder.interface) return undefined;
  const holders = spec.holders.map((other) => (other === own ? holder : other));
  // A Pod cannot take an address away from a VM by editing its own annotation.
  const bound = !keptForIt && (spec.keeper?.kind === 'IPAMClaim' || others.length > 0);
  if (bound) return right === 'restore' ? { ...spec, holders } : undefined;
  return { ...spec, network, holders, keeper };
}

function orGone(spec: ClaimSpec): ClaimSpec | undefined {
  return spec.holders.length > 0 || spec.keeper ? spec : undefined;
}

export function withoutHolders(
  spec: ClaimSpec | undefined,
  leaves: (holder: Holder) => boolean,
): ClaimSpec | undefined {
  if (!spec?.holders.some(leaves)) return spec;
  return orGone({ ...spec, holders: spec.holders.filter((holder) => !leaves(holder)) });
}

export function withoutKeeper(spec: ClaimSpec | undefined, keeper: Keeper): ClaimSpec | undefined {
  return spec && same(spec.keeper, keeper) ? orGone({ ...spec, keeper: undefined }) : spec;
}

/** As in `192.0.2.7 is held by Pod default/web (net1) on node w1`. */
export function describeClaim({ address, network, holders: [holder], keeper }: ClaimSpec): string {
  const user =
    holder && `${holder.pod ? `Pod ${holder.pod}` : holder.id} (${holder.interface}) on node ${holder.node}`;
  const owner = user ?? (keeper && `${keeper.kind} ${keeper.namespace}/${keeper.name}`) ?? network;
  return printable(`${address} is held by ${owner}`);
}
