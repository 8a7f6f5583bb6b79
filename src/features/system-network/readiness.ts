// Whether a node has a system network, and which address it migrates VMs to. Pure.
import type { Node } from '../../kube/core.ts';
import { asFault, Fault } from '../../model/fault.ts';
import { withoutPrefix } from '../../model/ip.ts';
import { printable, quote } from '../../model/text.ts';
import { type Endpoint, type Problem, type Reporter, revisionOf } from './report.ts';
import { meets } from '../../kube/selectors.ts';
import { selectorOf } from './selector.ts';
import type { LiveMigration } from './settings.ts';
import type { SystemNetwork } from './system-network.ts';

export const UNAVAILABLE = 'MigrationNetworkUnavailable';

/** A node is ready if it has no `problem`. Both fields are set while the interface from before a bad edit still works. */
export interface NodeReadiness {
  readonly up?: Endpoint | undefined;
  readonly problem?: Problem | undefined;
}

export function problemOf(error: unknown): Problem {
  const { reason, message } = asFault(error);
  return { reason, message: printable(message, 400) };
}

/** Undefined where the selector is malformed. Agents then keep what they have. */
export function selects({ spec }: SystemNetwork, node: Node): boolean | undefined {
  try {
    return meets(selectorOf(spec), node.metadata.labels);
  } catch {
    return undefined;
  }
}

export function nodeReadiness(
  network: SystemNetwork,
  node: Node,
  reporter: Reporter | undefined,
): NodeReadiness {
  if (selects(network, node) === false)
    return { problem: { reason: 'NotSelected', message: 'spec.nodeSelector leaves it out' } };
  if (node.status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'Unknown'))
    return { problem: { reason: 'NodeUnreachable', message: 'its kubelet has stopped reporting' } };
  const report = reporter?.status?.systemNetworks?.find(({ name }) => name === network.metadata.name);
  if (report?.revision === revisionOf(network.metadata) && (report.up || report.problem)) return report;
  const message = "its agent has not reported on this spec; if that lasts, see the agent's log";
  return { up: report?.up, problem: { reason: 'Pending', message } };
}

export interface MigrationFacts {
  readonly settings: LiveMigration;
  /** The one that the settings name, if it exists. */
  readonly network: SystemNetwork | undefined;
}

/** Undefined means the node network. Throws a Fault if the settings let no node migrate. */
export function migrationNetwork({ settings, network }: MigrationFacts): SystemNetwork | undefined {
  const name = settings.systemNetworkName;
  if (name && network) return network;
  if (!name && !settings.requireDedicatedNetwork) return undefined;
  throw new Fault(
    UNAVAILABLE,
    name
      ? `there is no SystemNetwork ${quote(name)}; create it, or change liveMigration.systemNetworkName`
      : 'liveMigration.requireDedicatedNetwork is true and no systemNetworkName is set; set one in the PatchbayConfig',
  );
}

/** Why the node cannot migrate over the network, or undefined if it can. */
export function whyCannotMigrate(
  network: SystemNetwork,
  node: Node,
  reporter: Reporter | undefined,
): string | undefined {
  const { up, problem } = nodeReadiness(network, node, reporter);
  const cause = problem && `${problem.message} (${problem.reason})`;
  return up ? undefined : `node ${node.metadata.name} lacks SystemNetwork ${network.metadata.name}: ${cause}`;
}

/** The address to migrate to, without a prefix length. Throws a Fault where there is none. */
export function migrationAddress(facts: MigrationFacts, node: Node, reporter: Reporter | undefined): string {
  const network = migrationNetwork(facts);
  const address = network
    ? nodeReadiness(network, node, reporter).up?.address
    : node.status?.addresses?.find(({ type }) => type === 'InternalIP')?.address;
  if (address) return withoutPrefix(address);
  const why = network && whyCannotMigrate(network, node, reporter);
  throw new Fault(UNAVAILABLE, why ?? `node ${node.metadata.name} has no InternalIP`);
}
