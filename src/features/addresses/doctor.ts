import { ADDRESS_CLAIMS, type AddressClaim } from '../../ipam/cluster/address-claim.ts';
import { WHEREABOUTS_POOLS } from '../../ipam/whereabouts/objects.ts';
import { kubeletUid, type Nad, type Pod } from '../../kube/core.ts';
import { qualifiedName } from '../../model/attachment.ts';
import { Fault } from '../../model/fault.ts';
import { readNad } from '../../pods/networks.ts';
import { type Diagnosis, type DoctorContext, type Problem, warning } from '../doctor.ts';
import { describeUse, isNearlyFull, summarizePools, type UsageLookup, useOfAll } from './usage.ts';

const WHEREABOUTS_INSTALLED =
  "Whereabouts' CRDs are installed, so each address is entered there too; delete them once every node has switched";

function nearlyFullPools(nad: Nad, drivers: DoctorContext['drivers'], useOf: UsageLookup): Problem[] {
  const network = readNad(nad);
  if (network instanceof Fault) return [];
  return summarizePools(network, drivers, useOf)
    .filter(isNearlyFull)
    .map((pool) =>
      warning(`${qualifiedName(network)}: ${describeUse(pool)} addresses of ${pool.range} are in use`),
    );
}

function stuckClaims(claims: readonly AddressClaim[], pods: readonly Pod[]): Problem[] {
  const uids = new Set(pods.map(kubeletUid));
  return claims.flatMap(({ spec }) =>
    spec.holders
      .filter(({ podUid }) => podUid && !uids.has(podUid))
      .map(({ pod, node }) =>
        warning(
          `${spec.address} is held for ${pod} on ${node}, which is gone; if that lasts, see "patchbay release"`,
        ),
      ),
  );
}

export async function diagnose({
  list,
  isServed,
  nads,
  activePods,
  drivers,
}: DoctorContext): Promise<Diagnosis> {
  const [claims, whereaboutsPools, hasWhereabouts] = await Promise.all([
    list(ADDRESS_CLAIMS),
    list(WHEREABOUTS_POOLS),
    isServed(WHEREABOUTS_POOLS),
  ]);
  const useOf = useOfAll(claims, whereaboutsPools);
  const summary = `${claims.length} ${claims.length === 1 ? 'claim' : 'claims'}, none stuck`;
  return {
    networks: nads.flatMap((nad) => nearlyFullPools(nad, drivers, useOf)),
    multus: [hasWhereabouts && warning(WHEREABOUTS_INSTALLED)],
    sections: [{ subject: 'Addresses', problems: stuckClaims(claims, activePods), summary }],
    bundle: { claims, 'whereabouts-pools': whereaboutsPools },
  };
}
