// Upstream KubeVirt ignores Node annotations. It migrates over the NAD that its own object names.
import type { KubeClient } from '../../../kube/client.ts';
import { type Nad, NADS } from '../../../kube/core.ts';
import { keyOf } from '../../../kube/resource.ts';
import { hasStatus } from '../../../kube/transport.ts';
import { PLUGIN_TYPE } from '../../../model/names.ts';
import type { LiveMigration } from './settings.ts';
import { nodeReadiness } from '../../system-network/readiness.ts';
import {
  DRIVER_NAME,
  PRIVATE_ANNOTATION,
  SYSTEM_NETWORKS,
  type SystemNetwork,
  unreadiness,
} from '../../system-network/system-network.ts';
import { type KubeVirt, KUBEVIRTS, SCHEDULABLE_LABEL } from '../kinds.ts';
import { specProblem } from '../../system-network/cluster/status.ts';
import { tryEach, type LeaderContext } from '../../system-network/cluster/context.ts';

/** Marks the NADs that the controller manages. */
export const NAD_LABEL = 'patchbay.dev/migration-network';
/** On the KubeVirt object while Patchbay has set its network: the value to put back, or nothing. */
const FORMER_ANNOTATION = 'patchbay.dev/former-migration-network';
const NAD_PREFIX = 'patchbay-';

export const NO_RIGHTS =
  "Patchbay is installed without KubeVirt's rights; set the chart's value rbac.kubevirt to true";

export interface KubeVirtState {
  readonly installs: readonly KubeVirt[];
  /** Those with the label. */
  readonly nads: readonly Nad[];
}

/** virt-handler reads its address only at startup. Each network has its own NAD name, so that a switch restarts it. */
export const nadNameOf = ({ metadata }: Pick<SystemNetwork, 'metadata'>): string =>
  NAD_PREFIX + metadata.name;
export const networkIn = ({ spec }: KubeVirt): string | undefined => spec?.configuration?.migrations?.network;

/** None on a cluster without the CRD. */
export async function listKubeVirts(kube: KubeClient): Promise<KubeVirt[]> {
  try {
    return (await kube.list(KUBEVIRTS)).items;
  } catch (error) {
    if (hasStatus(error, 404)) return [];
    throw error;
  }
}

async function ensureNad(
  leader: LeaderContext,
  namespace: string,
  network: SystemNetwork,
  present: Nad | undefined,
): Promise<void> {
  const name = nadNameOf(network);
  const config = JSON.stringify({
    cniVersion: '1.0.0',
    name,
    type: PLUGIN_TYPE,
    driver: DRIVER_NAME,
    systemNetwork: network.metadata.name,
    ipam: { type: PLUGIN_TYPE, ...network.spec.ipam },
  });
  if (present?.spec?.config === config && present.metadata.annotations?.[PRIVATE_ANNOTATION]) return;
  const metadata = {
    name,
    namespace,
    labels: { [NAD_LABEL]: 'true' },
    annotations: { [PRIVATE_ANNOTATION]: 'true' },
  };
  const nad = { metadata, spec: { config } };
  await leader.kube.create(NADS, nad).catch((error: unknown) => {
    if (hasStatus(error, 409)) return leader.kube.patch(NADS, metadata, nad);
    throw error;
  });
}

/** Why virt-handler could not start everywhere with this network, or undefined if it can. */
function whyNotReady(
  { nodes, reporters, capacityOf }: LeaderContext,
  network: SystemNetwork,
): string | undefined {
  const unready = unreadiness(network);
  if (unready) return unready;
  const lacking = nodes
    .list()
    .filter(({ metadata }) => metadata.labels?.[SCHEDULABLE_LABEL] !== undefined)
    .find((node) => !nodeReadiness(network, node, reporters.get(node.metadata)).up);
  if (lacking) return `node ${lacking.metadata.name} runs virt-handler and lacks the network`;
  const tooSmall = specProblem(network, capacityOf, 2 * (network.status?.wanted ?? 0));
  return tooSmall && 'its range needs two addresses for each node: its own and that of virt-handler';
}

async function setNetwork(
  { kube, log }: LeaderContext,
  install: KubeVirt,
  network?: string,
  former?: string,
): Promise<void> {
  const { resourceVersion } = install.metadata;
  await kube.patch(KUBEVIRTS, install.metadata, {
    metadata: { resourceVersion, annotations: { [FORMER_ANNOTATION]: former ?? null } },
    spec: { configuration: { migrations: { network: network || null } } },
  });
  log.info({ kubeVirt: keyOf(install.metadata), network }, "set KubeVirt's migration network");
}

/** A node that fails later does not undo the setting: each change restarts every virt-handler. */
async function configure(
  leader: LeaderContext,
  install: KubeVirt,
  network: SystemNetwork | undefined,
): Promise<string | undefined> {
  const current = networkIn(install);
  const former = install.metadata.annotations?.[FORMER_ANNOTATION];
  if (!network) {
    if (former !== undefined)
      await setNetwork(leader, install, current?.startsWith(NAD_PREFIX) ? former : current);
    return undefined;
  }
  if (current === nadNameOf(network)) return undefined;
  const why = whyNotReady(leader, network);
  if (!why) await setNetwork(leader, install, nadNameOf(network), former ?? current ?? '');
  return why;
}

/**
 * Grants KubeVirt's namespace the network, writes the NAD, and then sets `migrations.network` if the settings ask for
 * that. Returns why that last step has to wait, if it does.
 */
export async function reconcileKubeVirt(
  leader: LeaderContext,
  settings: LiveMigration,
  state: KubeVirtState,
): Promise<string | undefined> {
  const { kube, networks, capacityOf } = leader;
  // KubeVirt honours only its first object.
  const age = ({ metadata }: KubeVirt): string => metadata.creationTimestamp ?? '';
  const [install] = state.installs.toSorted((a, b) => age(a).localeCompare(age(b)));
  const namespace = install?.metadata.namespace ?? '';
  const chosen = networks.get({ name: settings.systemNetworkName ?? '' });
  // Without the NAD that KubeVirt still names, no virt-handler could start.
  const served = networks
    .list()
    .filter((one) => install && (one === chosen || nadNameOf(one) === networkIn(install)));
  const nadKey = (network: SystemNetwork): string => keyOf({ namespace, name: nadNameOf(network) });

  await tryEach(networks.list(), async (network) => {
    const kubeVirtNamespace = served.includes(network) ? namespace : null;
    if (kubeVirtNamespace !== (network.status?.kubeVirtNamespace ?? null))
      await kube.patch(
        SYSTEM_NETWORKS,
        network.metadata,
        { status: { kubeVirtNamespace } },
        { subresource: 'status' },
      );
    const present = state.nads.find(({ metadata }) => keyOf(metadata) === nadKey(network));
    const isValid = specProblem(network, capacityOf, 0) === undefined;
    if (kubeVirtNamespace && isValid) await ensureNad(leader, namespace, network, present);
  });
  const waiting =
    install && (await configure(leader, install, settings.configureKubeVirt ? chosen : undefined));
  const stale = state.nads.filter(({ metadata }) => !served.map(nadKey).includes(keyOf(metadata)));
  await tryEach(stale, ({ metadata }) => kube.delete(NADS, metadata, { uid: metadata.uid }));
  return waiting;
}
