// All that `doctor` reads of the cluster. It reads no Secret.
import * as z from 'zod';
import type { Diagnosis, DoctorContext } from '../../features/doctor.ts';
import { DRIVERS, FEATURES } from '../../features/index.ts';
import { CUSTOM_RESOURCES, NodeStatus } from '../../install/custom-resources.ts';
import type { KubeClient } from '../../kube/client.ts';
import { hasEnded, LEASES, NADS, NODES, PODS } from '../../kube/core.ts';
import { type KubeObject, Metadata, type Resource } from '../../kube/resource.ts';
import { PATCHBAY_CONFIGS } from '../../kinds/patchbay-config.ts';
import { PATCHBAY_NODES } from '../../kinds/patchbay-node.ts';
import { hasStatus } from '../../kube/transport.ts';
import { messageOf } from '../../model/fault.ts';
import { DAEMON_SETS } from '../../kube/daemon-set.ts';
import type { Published } from '../cluster/published.ts';
import { AGENT_SELECTOR } from '../cluster/agents.ts';
import { effectiveNads, listAll, unlessForbidden } from '../cluster/lookup.ts';
import { wallClockMs } from '../../runtime/clock.ts';

const POLICY_BINDINGS: Resource<KubeObject> = {
  apiVersion: 'admissionregistration.k8s.io/v1',
  kind: 'ValidatingAdmissionPolicyBinding',
  plural: 'validatingadmissionpolicybindings',
  schema: z.object({ metadata: Metadata }),
};

/** With every feature's fields. */
const FULL_STATUSES: Resource<Published> = {
  ...PATCHBAY_NODES,
  schema: z.object({ metadata: Metadata, status: NodeStatus.catch({}) }),
};

async function isServed(kube: KubeClient, { apiVersion, plural }: Resource<KubeObject>): Promise<boolean> {
  try {
    await kube.read(`/apis/${apiVersion}/${plural}?limit=1`);
    return true;
  } catch (error) {
    if (hasStatus(error, 404)) return false;
    throw error;
  }
}

/** Offers a broken network as a dry run. Text says why the API server did not get as far as admission. */
async function admissionRefuses(kube: KubeClient, namespace: string): Promise<boolean | string> {
  const probe = {
    metadata: { generateName: 'doctor-', namespace },
    spec: { config: '{"type": "patchbay"}' },
  };
  try {
    await kube.dryRunCreate(NADS, probe);
    return false;
  } catch (error) {
    return messageOf(error).includes('networks.patchbay.dev') || messageOf(error);
  }
}

async function diagnoseFeatures(context: DoctorContext): Promise<Diagnosis[]> {
  const modules = await Promise.all(FEATURES.flatMap(({ doctor }) => doctor?.() ?? []));
  return Promise.all(modules.map(async (module) => module.diagnose(context)));
}

export async function takeSnapshot(kube: KubeClient) {
  const { gitVersion } = z.object({ gitVersion: z.string() }).parse(JSON.parse(await kube.read('/version')));
  const served = await Promise.all(CUSTOM_RESOURCES.map(({ resource }) => isServed(kube, resource)));
  const [nodes, pods, nads, published, [daemonSet], leases] = await Promise.all([
    listAll(kube, NODES, { labelSelector: 'kubernetes.io/os!=windows' }),
    listAll(kube, PODS),
    listAll(kube, NADS),
    listAll(kube, FULL_STATUSES),
    listAll(kube, DAEMON_SETS, { labelSelector: AGENT_SELECTOR }),
    listAll(kube, LEASES, { fieldSelector: 'metadata.name=patchbay-controller' }),
  ]);
  const namespace = daemonSet?.metadata.namespace;
  const activePods = pods.filter((pod) => !hasEnded(pod));
  const diagnoses = await diagnoseFeatures({
    activePods,
    nads: await effectiveNads(kube, nads),
    drivers: DRIVERS,
    list: (resource, query) => listAll(kube, resource, query),
    isServed: (resource) => isServed(kube, resource),
  });
  return {
    takenAt: wallClockMs(),
    kubernetes: gitVersion,
    missingKinds: CUSTOM_RESOURCES.flatMap(({ resource }, at) => (served[at] ? [] : resource.kind)),
    hasPolicy: await kube.get(POLICY_BINDINGS, { name: 'patchbay-agent' }).then(Boolean, unlessForbidden),
    admissionRefuses: await admissionRefuses(kube, namespace ?? 'kube-system'),
    config: await kube.get(PATCHBAY_CONFIGS, { name: 'default' }),
    ownPods: pods.filter(
      ({ metadata }) =>
        metadata.namespace === namespace && metadata.labels?.['app.kubernetes.io/part-of'] === 'patchbay',
    ),
    nodes,
    pods,
    activePods,
    diagnoses,
    nads,
    published,
    daemonSet,
    leases,
  };
}

export type Snapshot = Readonly<Awaited<ReturnType<typeof takeSnapshot>>>;
