// Admission of a VM's migration. A drain creates the same objects, so a needless refusal would stall it.
import type { Review } from '../../../admission/review.ts';
import type { KubeClient, Listing } from '../../../kube/client.ts';
import { type Node, NODES } from '../../../kube/core.ts';
import { type EventRecorder, subjectOf } from '../../../kube/events.ts';
import { Fault } from '../../../model/fault.ts';
import { type Reporter, REPORTERS } from '../../system-network/report.ts';
import { DECKHOUSE, type Distribution, type Instance, Migration } from '../kinds.ts';
import { listKubeVirts, NO_RIGHTS } from './install.ts';
import { readMigrationFacts } from './lookup.ts';
import { type MigrationFacts, migrationNetwork, UNAVAILABLE, whyCannotMigrate } from './readiness.ts';
import { DECKHOUSE_ANNOTATION_KEY, DEFAULT_ANNOTATION_KEY } from './settings.ts';
import { possibleTargets } from './targets.ts';
import { activeInstall, annotatedNodes, nadNameOf, networkIn } from './use.ts';

export interface Deps {
  readonly kube: KubeClient;
  readonly events: EventRecorder;
  readonly hasKubeVirtRights: boolean;
  readonly listNodes: () => Promise<[Listing<Node>, Listing<Reporter>]>;
}

interface Case {
  readonly facts: MigrationFacts;
  readonly distribution: Distribution;
  readonly instance: Instance;
  readonly migration: Migration;
  readonly nodes: readonly Node[];
  readonly reporters: readonly Reporter[];
}

const NAMED_TARGETS = 3;

/** A drain asks for many migrations at once. Reviews that overlap share one listing. */
export function sharedListing(kube: KubeClient): Deps['listNodes'] {
  let running: ReturnType<Deps['listNodes']> | undefined;
  return () =>
    (running ??= Promise.all([kube.list(NODES), kube.list(REPORTERS)]).finally(() => (running = undefined)));
}

/** Why KubeVirt will not use the network. A custom annotation key implies a fork that reads it, as Deckhouse's does. */
async function whyUnused(
  kube: KubeClient,
  { facts, distribution, nodes }: Case,
): Promise<string | undefined> {
  const { systemNetworkName, annotationKey } = facts.settings;
  if (!systemNetworkName) return undefined;
  if (distribution === DECKHOUSE) {
    if (annotationKey !== DECKHOUSE_ANNOTATION_KEY)
      return `liveMigration.annotationKey is not ${DECKHOUSE_ANNOTATION_KEY}`;
  } else {
    const install = activeInstall(await listKubeVirts(kube));
    const nad = nadNameOf(systemNetworkName);
    if (!install || networkIn(install) === nad) return undefined;
    if (annotationKey === DEFAULT_ANNOTATION_KEY) return `KubeVirt's migrations.network is not ${nad}`;
  }
  const { kept, lost } = annotatedNodes(nodes, annotationKey);
  return lost.length > 0 && kept.length === 0
    ? `another writer has undone the Nodes' ${annotationKey}`
    : undefined;
}

/** Returns warnings, and throws a Fault where the migration cannot work over the network. */
function checkSourceAndTargets({
  facts,
  distribution,
  instance,
  migration,
  nodes,
  reporters,
}: Case): string[] {
  const network = migrationNetwork(facts);
  if (!network) return [];
  const reports = new Map(reporters.map((reporter) => [reporter.metadata.name, reporter]));
  const lacks = (some: readonly Node[]): string[] =>
    some.flatMap((node) => whyCannotMigrate(network, node, reports.get(node.metadata.name)) ?? []);
  if (!migration.spec.receive) {
    const source = nodes.find(({ metadata }) => metadata.name === instance.status?.nodeName);
    if (!source) throw new Fault(UNAVAILABLE, 'the VM is on no node of this cluster; wait until it runs');
    const [lack] = lacks([source]);
    if (lack) throw new Fault(UNAVAILABLE, `the source ${lack}`);
  }
  const targets = migration.spec.sendTo
    ? []
    : possibleTargets(nodes, instance, migration, distribution.schedulableLabel);
  const lacking = lacks(targets);
  if (lacking.length === 0) return [];
  const causes = lacking.slice(0, NAMED_TARGETS).join('; ');
  if (lacking.length === targets.length)
    throw new Fault(UNAVAILABLE, `no possible target has the network: ${causes}`);
  return [`${lacking.length} of ${targets.length} possible targets lack the migration network: ${causes}`];
}

/** The Event is on the VM's instance, since a refused migration never exists. */
export async function reviewMigration(
  deps: Deps,
  distribution: Distribution,
  review: Review,
): Promise<string[]> {
  const { kube, events } = deps;
  const facts = await readMigrationFacts(kube);
  const { systemNetworkName, requireDedicatedNetwork } = facts.settings;
  if (!systemNetworkName && !requireDedicatedNetwork) return [];
  if (!deps.hasKubeVirtRights) {
    // This refuses a migration that the settings alone rule out.
    if (requireDedicatedNetwork) migrationNetwork(facts);
    return [`this migration's nodes were not checked: ${NO_RIGHTS}`];
  }
  // KubeVirt itself refuses a migration that is malformed or names no VM.
  const migration = Migration.safeParse(review.object).data;
  const instance =
    migration &&
    (await kube.get(distribution.instances, { namespace: review.namespace, name: migration.spec.vmiName }));
  if (!instance) return [];
  const [{ items: nodes }, { items: reporters }] = await deps.listNodes();
  const given = { facts, distribution, instance, migration, nodes, reporters };
  const unused = await whyUnused(kube, given);
  const bypass = unused
    ? [`${unused}, so this migration will not use SystemNetwork ${systemNetworkName}`]
    : [];
  try {
    return [...checkSourceAndTargets(given), ...bypass];
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    if (unused && !requireDedicatedNetwork) return [error.message, ...bypass];
    const notice = { type: 'Warning', reason: UNAVAILABLE, message: error.message } as const;
    if (!review.dryRun) events.recordRepeating(subjectOf(distribution.instances, instance), notice);
    throw error;
  }
}
