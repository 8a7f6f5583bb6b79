// The controller resolves each selector of a policy to addresses, so that no agent has to watch all Pods.
import { hash } from 'node:crypto';
import * as z from 'zod';
import type { CustomResource } from '../../kinds/custom-resource.ts';
import { API_VERSION, Metadata, type Resource } from '../../kube/resource.ts';
import { canonical } from '../../model/equality.ts';
import { memoized } from '../../model/memo.ts';
import {
  type Direction,
  DIRECTIONS,
  isNamed,
  type NamedPort,
  type PodSelection,
  type Policy,
  type Rule,
} from './policy.ts';

/** An agent watches only the sets that its own Pods' policies may need, by this label. */
export const SCOPE_LABEL = 'patchbay.dev/scope-digest';
export const NETWORK_LABEL = 'patchbay.dev/network-digest';
/** On the sets of every NAD of one SecondaryNetwork. */
export const ORIGIN_LABEL = 'patchbay.dev/origin-digest';

/** Whether a NAD that is made from this has its like in other namespaces. */
export const isShared = (origin: string | undefined): origin is string =>
  origin?.startsWith('SecondaryNetwork/') ?? false;

const Body = z.object({
  spec: z.object({
    network: z.string().describe('The NAD, as `namespace/name`.'),
    members: z
      .array(z.string())
      .describe('Up to 100 addresses. For named ports, each is followed by a protocol and a number.'),
  }),
});
const PeerSet = Body.extend({ metadata: Metadata });
export type PeerSet = Readonly<z.infer<typeof PeerSet>>;

/** Each is one slice of a set, and is named `QUERY-N`. Slice 0 is made last, so a set that has it is whole. */
export const PEER_SETS: Resource<PeerSet> = {
  apiVersion: API_VERSION,
  kind: 'PeerSet',
  plural: 'peersets',
  schema: PeerSet,
};

export const PEER_SET_CRD: CustomResource = {
  resource: PEER_SETS,
  scope: 'Cluster',
  description:
    "The addresses that a MultiNetworkPolicy's selector stands for, as the controller gives them to the agents.",
  body: Body,
  columns: [
    { name: 'Network', type: 'string', jsonPath: '.spec.network' },
    { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
  ],
};

export const digestOf = (text: string): string => hash('sha256', text).slice(0, 32);
/** A query's ID begins with a digest of its network and namespaces. */
export const scopeOf = (query: string): string => query.slice(0, 16);
export const addressIn = (member: string): string => member.replace(/ .*/, '');
/** A slice has a label of this key for each of its addresses, so that the server can say which sets have one. */
export const addressLabel = (address: string): string =>
  /^\d[\d.]{5,13}\d$/.test(address) ? address : digestOf(address).slice(0, 12);
export const sliceName = (query: string, slice: number): string => `${query}-${slice}`;
export const queryIdOf = ({ metadata }: PeerSet): string => metadata.name.replace(/-\d+$/, '');

/** A question to the controller. Its ID is a digest of it, so the answer to an earlier selector is never taken for it. */
export interface PeerQuery extends PodSelection {
  readonly id: string;
  readonly network: string;
  /** Asks for the addresses on these networks instead, less those that a Pod has on `network`. */
  readonly others?: readonly string[];
  /** Asks for the numbers that each Pod gives these names, and not for bare addresses. */
  readonly ports?: readonly NamedPort[];
}

export interface RuleQueries {
  readonly addresses: readonly PeerQuery[];
  readonly namedPorts: readonly PeerQuery[];
  /** The named ports of every Pod on the network, for a rule whose peers are blocks, or anyone. */
  readonly namedPortsInBlocks: readonly PeerQuery[];
}

/** An ingress rule's named ports are those of the isolated Pod, so they need no query. */
function ask({ peers, ports, networks }: Rule, direction: Direction, network: string): RuleQueries {
  const others = networks.filter((one) => one !== network).toSorted();
  const queries = (selections: readonly PodSelection[], named?: readonly NamedPort[]): PeerQuery[] =>
    selections
      .map((selection) => ({ ...selection, network, ports: named }))
      .flatMap((own) => (others.length > 0 ? [own, { ...own, others }] : own))
      .map((asked) => ({
        ...asked,
        id: scopeOf(digestOf(canonical([network, asked.namespaces]))) + digestOf(canonical(asked)),
      }));
  const selections = peers?.selections ?? [];
  const named = direction === 'egress' ? (ports ?? []).filter(isNamed) : [];
  const addresses = named.length === ports?.length ? [] : queries(selections);
  if (named.length === 0) return { addresses, namedPorts: [], namedPortsInBlocks: [] };
  const hasBlocks = !peers || peers.blocks[4].length + peers.blocks[6].length > 0;
  return {
    addresses,
    namedPorts: queries(selections, named),
    namedPortsInBlocks: hasBlocks ? queries([{ namespaces: [], pods: [] }], named) : [],
  };
}

const askedBy = memoized<Rule, Map<string, RuleQueries>>(() => new Map());

/** The digests are most of the work of compiling a rule, and an attach waits for that. */
export function queriesOf(rule: Rule, direction: Direction, network: string): RuleQueries {
  const queries = askedBy(rule).get(network) ?? ask(rule, direction, network);
  askedBy(rule).set(network, queries);
  return queries;
}

export const allQueriesOf = memoized((policy: Policy): PeerQuery[] =>
  policy.networks.flatMap((network) =>
    DIRECTIONS.flatMap((direction) =>
      (policy[direction] ?? []).flatMap((rule) => {
        const { addresses, namedPorts, namedPortsInBlocks } = queriesOf(rule, direction, network);
        return [addresses, namedPorts, namedPortsInBlocks].flat();
      }),
    ),
  ),
);
