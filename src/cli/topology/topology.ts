import { useOfAll } from '../../features/addresses/usage.ts';
import { ADDRESS_CLAIMS } from '../../ipam/cluster/address-claim.ts';
import { WHEREABOUTS_POOLS } from '../../ipam/whereabouts/objects.ts';
import { NADS, PODS } from '../../kube/core.ts';
import { PUBLISHED } from '../cluster/agents.ts';
import { attachmentsOf, isOver } from '../cluster/attachments.ts';
import { connect } from '../cluster/connect.ts';
import { listAll, scopeOf, type ScopeOptions, unlessForbidden } from '../cluster/lookup.ts';
import { networkRows } from '../cluster/networks.ts';
import { note, type OutputOptions, printData } from '../output.ts';
import { drawSvg } from './svg.ts';
import { drawTree, topologyOf } from './tree.ts';

export async function topology(options: ScopeOptions & OutputOptions): Promise<void> {
  using cluster = await connect(options);
  const [{ kube }, scope] = [cluster, scopeOf(cluster, options)];
  const [pods, nads, claims, pages = [], published] = await Promise.all([
    listAll(kube, PODS, scope),
    listAll(kube, NADS)
      .catch(unlessForbidden)
      .then((all) => all ?? listAll(kube, NADS, { namespace: scope.namespace })),
    listAll(kube, ADDRESS_CLAIMS).catch(unlessForbidden),
    listAll(kube, WHEREABOUTS_POOLS).catch(unlessForbidden),
    options.allNamespaces && !options.selector ? listAll(kube, PUBLISHED) : [],
  ]);
  const attachments = pods.filter((pod) => !isOver(pod)).flatMap(attachmentsOf);
  const rows = networkRows(nads, attachments, claims && useOfAll(claims, pages));
  const networks = topologyOf({ networks: rows, attachments, published }, scope);
  if (printData({ networks }, options)) return;
  if (options.output === 'svg') process.stdout.write(drawSvg(networks));
  else if (networks.length === 0) note('No networks found.');
  else console.log(drawTree(networks));
}
