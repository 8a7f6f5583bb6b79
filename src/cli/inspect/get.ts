import { describeUse, isNearlyFull, useOfAll } from '../../features/addresses/usage.ts';
import { ADDRESS_CLAIMS } from '../../ipam/cluster/address-claim.ts';
import { WHEREABOUTS_POOLS } from '../../ipam/whereabouts/objects.ts';
import { NADS, NODES, PODS } from '../../kube/core.ts';
import type { KubeObject } from '../../kube/resource.ts';
import { Fault } from '../../model/fault.ts';
import { quote } from '../../model/text.ts';
import { agentPods, agentStateOf, named, PUBLISHED } from '../cluster/agents.ts';
import { ATTACHMENT_COLUMNS, attachmentsOf, isOver } from '../cluster/attachments.ts';
import { connect } from '../cluster/connect.ts';
import { listAll, readPod, scopeOf, type ScopeOptions, unlessForbidden } from '../cluster/lookup.ts';
import { type NetworkRow, networkRows } from '../cluster/networks.ts';
import { type Column, type OutputOptions, printList } from '../output.ts';

type Options = ScopeOptions & OutputOptions;

function withNamespace<Row extends { namespace: string }>(
  columns: readonly Column<Row>[],
  { allNamespaces }: Options,
): readonly Column<Row>[] {
  return allNamespaces ? [{ title: 'NAMESPACE', cell: ({ namespace }) => namespace }, ...columns] : columns;
}

function only<T extends KubeObject>(
  objects: readonly T[],
  names: readonly string[],
  noun: string,
): readonly T[] {
  const missing = names.find((name) => objects.every(({ metadata }) => metadata.name !== name));
  if (missing !== undefined) throw new Fault('InvalidArgument', `there is no ${noun} ${quote(missing)}`);
  return names.length === 0 ? objects : objects.filter(({ metadata }) => names.includes(metadata.name));
}

function none(noun: string, namespace?: string): string {
  return `No ${noun} found${namespace ? ` in the namespace ${namespace}` : ''}.`;
}

export async function attachments(names: readonly string[], options: Options): Promise<void> {
  using cluster = await connect(options);
  const scope = scopeOf(cluster, options);
  const pods = await (names.length > 0
    ? Promise.all(names.map((name) => readPod(cluster, name)))
    : listAll(cluster.kube, PODS, scope));
  const rows = pods.filter((pod) => !isOver(pod)).flatMap(attachmentsOf);
  printList(rows, withNamespace(ATTACHMENT_COLUMNS, options), options, none('attachments', scope.namespace));
}

const NETWORK_COLUMNS: readonly Column<NetworkRow>[] = [
  { title: 'NAME', cell: ({ name }) => name },
  { title: 'TYPE', cell: ({ type }) => type },
  { title: 'IPAM', cell: ({ ipam }) => ipam },
  { title: 'ATTACHED', cell: (row) => row.attachments },
  {
    title: 'POOL',
    cell: ({ pools }) => ({
      text: pools.map(describeUse).join(','),
      tone: pools.some(isNearlyFull) ? 'red' : undefined,
    }),
  },
  { title: 'RANGE', cell: ({ pools }) => pools.map(({ range }) => range).join(','), wide: true },
  { title: 'PARENT', cell: ({ parent }) => parent, wide: true },
];

export async function networks(names: readonly string[], options: Options): Promise<void> {
  using cluster = await connect(options);
  const [{ kube, namespace }, scope] = [cluster, scopeOf(cluster, options)];
  // Pods of any namespace may be on a network.
  const [nads, pods, claims, pages = []] = await Promise.all([
    listAll(kube, NADS, scope),
    listAll(kube, PODS)
      .catch(unlessForbidden)
      .then((all) => all ?? listAll(kube, PODS, { namespace })),
    listAll(kube, ADDRESS_CLAIMS).catch(unlessForbidden),
    listAll(kube, WHEREABOUTS_POOLS).catch(unlessForbidden),
  ]);
  const attached = pods.filter((pod) => !isOver(pod)).flatMap(attachmentsOf);
  const rows = networkRows(only(nads, names, 'network'), attached, claims && useOfAll(claims, pages));
  printList(rows, withNamespace(NETWORK_COLUMNS, options), options, none('networks', scope.namespace));
}

export async function nodes(names: readonly string[], options: Options): Promise<void> {
  using cluster = await connect(options);
  const { kube } = cluster;
  const [all, agents, published, pods] = await Promise.all([
    listAll(kube, NODES, { labelSelector: options.selector }),
    agentPods(kube),
    listAll(kube, PUBLISHED).then(named),
    listAll(kube, PODS),
  ]);
  const attached = pods.filter((pod) => !isOver(pod)).flatMap(attachmentsOf);
  const rows = only(all, names, 'node').map(({ metadata: { name } }) => {
    const { agent, owedTeardowns = [], physicalFunctions = [], overlay } = published.get(name)?.status ?? {};
    const [own, vfs] = [
      attached.filter(({ node }) => node === name),
      physicalFunctions.flatMap((pf) => pf.vfs),
    ];
    const state = agentStateOf(name, agents, published.get(name));
    return {
      name,
      agent: state,
      ...(state !== 'Absent' && agent),
      attached: own.filter(({ ready }) => ready).length,
      wanted: own.length,
      owedTeardowns: owedTeardowns.length,
      vfs: { used: vfs.filter(({ owner }) => owner).length, total: vfs.length },
      overlays: overlay?.networks ?? [],
    };
  });
  const columns: Column<(typeof rows)[number]>[] = [
    { title: 'NAME', cell: ({ name }) => name },
    {
      title: 'AGENT',
      cell: ({ agent }) => ({
        text: agent,
        tone: agent === 'Ready' || agent === 'Process' ? 'green' : 'red',
      }),
    },
    { title: 'VERSION', cell: ({ version }) => version },
    { title: 'PRIMARY', cell: ({ primaryNetwork }) => primaryNetwork },
    { title: 'ATTACHED', cell: ({ attached: count, wanted }) => `${count}/${wanted}` },
    { title: 'OWED', cell: ({ owedTeardowns }) => owedTeardowns },
    { title: 'MODE', cell: ({ mode }) => mode, wide: true },
    { title: 'VFS', cell: ({ vfs }) => (vfs.total > 0 ? `${vfs.used}/${vfs.total}` : undefined), wide: true },
    { title: 'OVERLAYS', cell: ({ overlays }) => overlays.join(','), wide: true },
    { title: 'PROBLEM', cell: ({ problem }) => problem, wide: true },
  ];
  printList(rows, columns, options, none('nodes'));
}
