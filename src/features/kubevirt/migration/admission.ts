import type { Review, Validator } from '../../../admission/review.ts';
import type { KubeClient, Listing } from '../../../kube/client.ts';
import { type Node, NODES } from '../../../kube/core.ts';
import type { EventRecorder } from '../../../kube/events.ts';
import { keyOf, Metadata } from '../../../kube/resource.ts';
import { PATCHBAY_CONFIGS } from '../../../kinds/patchbay-config.ts';
import { Fault } from '../../../model/fault.ts';
import { quote } from '../../../model/text.ts';
import { liveMigrationIn, readMigrationFacts } from './lookup.ts';
import { type Reporter, REPORTERS } from '../../system-network/report.ts';
import { DEFAULT_ANNOTATION_KEY } from './settings.ts';
import { whyCannotMigrate, type MigrationFacts, migrationNetwork, UNAVAILABLE } from './readiness.ts';
import { SYSTEM_NETWORKS, unreadiness } from '../../system-network/system-network.ts';
import { type Instance, INSTANCES, Migration, MIGRATIONS } from '../kinds.ts';
import { listKubeVirts, nadNameOf, networkIn, NO_RIGHTS } from './install.ts';
import { possibleTargets } from './targets.ts';
import type { AdmissionContext } from '../../context.ts';

interface Deps {
  readonly kube: KubeClient;
  readonly events: EventRecorder;
  readonly hasKubeVirtRights: boolean;
  readonly listNodes: () => Promise<[Listing<Node>, Listing<Reporter>]>;
}

const NAMED_TARGETS = 3;

async function reviewConfig(kube: KubeClient, { object, oldObject }: Review): Promise<string[]> {
  const name = liveMigrationIn(object?.['spec']).systemNetworkName;
  const former = liveMigrationIn(oldObject?.['spec']).systemNetworkName;
  if (!name) return [];
  const network = await kube.get(SYSTEM_NETWORKS, { name });
  if (network) {
    const why = unreadiness(network);
    return why ? [`SystemNetwork ${name} is not Ready, and nodes that lack it cannot migrate: ${why}`] : [];
  }
  const known =
    (await kube.list(SYSTEM_NETWORKS)).items.map(({ metadata }) => metadata.name).join(', ') || 'none';
  const message = `spec.liveMigration.systemNetworkName: there is no SystemNetwork ${quote(name)} (the cluster has ${known}); create it first`;
  // The name was there before, so only warn: an unrelated edit must not be refused.
  if (name === former) return [message];
  throw new Fault('SystemNetworkNotFound', message);
}

/** The Nodes' annotations need no rights to KubeVirt, so only the setting that can have no effect at all is refused. */
function checkRights({ hasKubeVirtRights }: Deps, { object, oldObject }: Review): string[] {
  if (hasKubeVirtRights) return [];
  const { systemNetworkName, configureKubeVirt } = liveMigrationIn(object?.['spec']);
  if (configureKubeVirt && !liveMigrationIn(oldObject?.['spec']).configureKubeVirt)
    throw new Fault('NotAllowed', `spec.liveMigration.configureKubeVirt: ${NO_RIGHTS}`);
  return systemNetworkName ? [`KubeVirt does not get the migration network: ${NO_RIGHTS}`] : [];
}

async function reviewDeletion({ kube, hasKubeVirtRights }: Deps, { oldObject }: Review): Promise<string[]> {
  const metadata = Metadata.parse(oldObject?.['metadata']);
  const { settings } = await readMigrationFacts(kube);
  const refuse = (field: string): Fault =>
    new Fault(
      'SystemNetworkInUse',
      `SystemNetwork ${metadata.name} carries live migrations; first change ${field}`,
    );
  if (settings.systemNetworkName === metadata.name)
    throw refuse('spec.liveMigration.systemNetworkName in the PatchbayConfig');
  const installs = settings.enabled && hasKubeVirtRights ? await listKubeVirts(kube) : [];
  const user = installs.find((install) => networkIn(install) === nadNameOf({ metadata }));
  if (user) throw refuse(`spec.configuration.migrations.network of KubeVirt ${keyOf(user.metadata)}`);
  return [];
}

/** A custom annotation key implies a KubeVirt fork that reads it, such as Deckhouse's, and needs no warning. */
async function bypassWarnings(kube: KubeClient, { settings, network }: MigrationFacts): Promise<string[]> {
  if (!network || settings.annotationKey !== DEFAULT_ANNOTATION_KEY) return [];
  const installs = await listKubeVirts(kube);
  if (installs.length === 0 || installs.some((install) => networkIn(install) === nadNameOf(network)))
    return [];
  return [
    `KubeVirt's migrations.network is not ${nadNameOf(network)}, so this migration will not use that network`,
  ];
}

/** A drain asks for many migrations at once. Reviews that overlap share one listing. */
function sharedListing(kube: KubeClient): Deps['listNodes'] {
  let running: ReturnType<Deps['listNodes']> | undefined;
  return () =>
    (running ??= Promise.all([kube.list(NODES), kube.list(REPORTERS)]).finally(() => (running = undefined)));
}

async function checkSourceAndTargets(
  { listNodes }: Deps,
  facts: MigrationFacts,
  instance: Instance,
  migration: Migration,
): Promise<string[]> {
  const network = migrationNetwork(facts);
  if (!network) return [];
  const [{ items: nodes }, { items: reporters }] = await listNodes();
  const reports = new Map(reporters.map((reporter) => [reporter.metadata.name, reporter]));
  const lacks = (some: typeof nodes): string[] =>
    some.flatMap((node) => whyCannotMigrate(network, node, reports.get(node.metadata.name)) ?? []);
  if (!migration.spec.receive) {
    const source = nodes.find(({ metadata }) => metadata.name === instance.status?.nodeName);
    if (!source) throw new Fault(UNAVAILABLE, 'the VM is on no node of this cluster; wait until it runs');
    const [lack] = lacks([source]);
    if (lack) throw new Fault(UNAVAILABLE, `the source ${lack}`);
  }
  const targets = migration.spec.sendTo ? [] : possibleTargets(nodes, instance, migration);
  const lacking = lacks(targets);
  if (lacking.length === 0) return [];
  const causes = lacking.slice(0, NAMED_TARGETS).join('; ');
  if (lacking.length === targets.length)
    throw new Fault(UNAVAILABLE, `no possible target has the network: ${causes}`);
  return [`${lacking.length} of ${targets.length} possible targets lack the migration network: ${causes}`];
}

/** The Event is on the VM's instance, since a refused migration never exists. */
async function reviewMigration(deps: Deps, review: Review): Promise<string[]> {
  const { kube, events } = deps;
  const facts = await readMigrationFacts(kube);
  if (!facts.settings.systemNetworkName && !facts.settings.requireDedicatedNetwork) return [];
  if (!deps.hasKubeVirtRights) {
    // This refuses a migration that the settings alone rule out.
    migrationNetwork(facts);
    return [`this migration's nodes were not checked: ${NO_RIGHTS}`];
  }
  // KubeVirt itself refuses a migration that is malformed or names no VM.
  const migration = Migration.safeParse(review.object).data;
  const instance =
    migration && (await kube.get(INSTANCES, { namespace: review.namespace, name: migration.spec.vmiName }));
  if (!instance) return [];
  try {
    return [
      ...(await checkSourceAndTargets(deps, facts, instance, migration)),
      ...(await bypassWarnings(kube, facts)),
    ];
  } catch (error) {
    if (error instanceof Fault && error.reason === UNAVAILABLE && !review.dryRun) {
      const { name, namespace, uid } = instance.metadata;
      const subject = { apiVersion: INSTANCES.apiVersion, kind: INSTANCES.kind, name, namespace, uid };
      events.record(subject, { type: 'Warning', reason: UNAVAILABLE, message: error.message });
    }
    throw error;
  }
}

export function validators({ kube, events, integrations }: AdmissionContext): Validator[] {
  const deps = { kube, events, hasKubeVirtRights: integrations.kubevirt, listNodes: sharedListing(kube) };
  return [
    {
      name: 'migration-config',
      resource: PATCHBAY_CONFIGS,
      operations: ['CREATE', 'UPDATE'],
      review: async (review) => [...checkRights(deps, review), ...(await reviewConfig(kube, review))],
    },
    {
      name: 'system-networks',
      resource: SYSTEM_NETWORKS,
      operations: ['DELETE'],
      review: (review) => reviewDeletion(deps, review),
    },
    {
      name: 'migrations',
      resource: MIGRATIONS,
      operations: ['CREATE'],
      review: (review) => reviewMigration(deps, review),
    },
  ];
}
