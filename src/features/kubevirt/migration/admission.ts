import type { Review, Validator } from '../../../admission/review.ts';
import { PATCHBAY_CONFIGS } from '../../../kinds/patchbay-config.ts';
import type { KubeClient } from '../../../kube/client.ts';
import { keyOf, Metadata } from '../../../kube/resource.ts';
import { Fault } from '../../../model/fault.ts';
import { quote } from '../../../model/text.ts';
import type { AdmissionContext } from '../../context.ts';
import { SYSTEM_NETWORKS, unreadiness } from '../../system-network/system-network.ts';
import { DECKHOUSE, UPSTREAM } from '../kinds.ts';
import { listKubeVirts, NO_RIGHTS } from './install.ts';
import { liveMigrationIn, readMigrationFacts } from './lookup.ts';
import { type Deps, reviewMigration, sharedListing } from './review.ts';
import { nadNameOf, networkIn } from './use.ts';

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
  const user = installs.find((install) => networkIn(install) === nadNameOf(metadata.name));
  if (user) throw refuse(`spec.configuration.migrations.network of KubeVirt ${keyOf(user.metadata)}`);
  return [];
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
      resource: UPSTREAM.migrations,
      operations: ['CREATE'],
      review: (review) => reviewMigration(deps, UPSTREAM, review),
    },
    {
      name: 'deckhouse-migrations',
      resource: DECKHOUSE.migrations,
      operations: ['CREATE'],
      review: (review) => reviewMigration(deps, DECKHOUSE, review),
    },
  ];
}
