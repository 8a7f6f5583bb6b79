// Whether a node can migrate VMs, and to which address. Pure.
import type { Node } from '../../../kube/core.ts';
import { Fault } from '../../../model/fault.ts';
import { withoutPrefix } from '../../../model/ip.ts';
import { quote } from '../../../model/text.ts';
import { nodeReadiness } from '../../system-network/readiness.ts';
import type { Reporter } from '../../system-network/report.ts';
import type { SystemNetwork } from '../../system-network/system-network.ts';
import type { LiveMigration } from './settings.ts';

export const UNAVAILABLE = 'MigrationNetworkUnavailable';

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
