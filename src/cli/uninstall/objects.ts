// The install's objects in a cluster. They are found by the chart's own names, since a user's object may have its labels.
import * as z from 'zod';
import { renderChart } from '../../install/chart.ts';
import { isKeepPolicy, nameOf } from '../../install/keep.ts';
import type { KubeClient } from '../../kube/client.ts';
import { type KubeObject, Metadata, type Resource } from '../../kube/resource.ts';
import { Fault } from '../../model/fault.ts';
import { isObject, type JsonObject } from '../../model/schema.ts';
import { quote } from '../../model/text.ts';
import { OWN_NAMESPACE } from '../install/manifests.ts';

export interface Installed {
  readonly resource: Resource<KubeObject>;
  readonly metadata: Metadata;
  /** A CRD or the namespace holds users' data, and a guard is a policy that refuses their deletion. */
  readonly role: 'program' | 'data' | 'guard';
}

const PART_OF = 'app.kubernetes.io/part-of';

function resourceOf(apiVersion: string, kind: string): Resource<KubeObject> {
  const plural = `${kind.toLowerCase().replace(/y$/, 'ie')}s`;
  return { apiVersion, kind, plural, schema: z.object({ metadata: Metadata }) };
}

const Binding = z.object({
  metadata: Metadata,
  subjects: z.array(z.object({ namespace: z.string().optional() })).default([]),
});
const BINDINGS = { ...resourceOf('rbac.authorization.k8s.io/v1', 'ClusterRoleBinding'), schema: Binding };

/** A cluster has one install, since the chart's cluster-wide objects have fixed names. */
export async function installNamespace(kube: KubeClient, asked: string | undefined): Promise<string> {
  const found = (await kube.get(BINDINGS, { name: 'patchbay-agent' }))?.subjects[0]?.namespace;
  if (found && asked && found !== asked)
    throw new Fault('InvalidArgument', `Patchbay is installed in ${quote(found)}, not in ${quote(asked)}`);
  return found ?? asked ?? OWN_NAMESPACE;
}

/** Between them, these values turn on every object that the chart has. */
const EVERY_OBJECT: readonly JsonObject[] = ['openshift', 'gke'].map((preset) => ({
  preset,
  mode: 'delegate',
  createNamespace: true,
  monitoring: { scrape: true, rules: true, dashboard: true },
}));

function roleOf(object: JsonObject): Installed['role'] {
  if (isKeepPolicy(object)) return 'guard';
  return ['CustomResourceDefinition', 'Namespace'].includes(String(object['kind'])) ? 'data' : 'program';
}

/** In the reverse of the install's order, so that no process outlives what confines it. */
export async function findInstalled(
  kube: KubeClient,
  chart: string,
  namespace: string,
): Promise<Installed[]> {
  const rendered = EVERY_OBJECT.flatMap((values) => renderChart(chart, namespace, [values]));
  const objects = new Map(rendered.map((object) => [`${String(object['kind'])}/${nameOf(object)}`, object]));
  const found = [...objects.values()].toReversed().map(async (object): Promise<Installed[]> => {
    const resource = resourceOf(String(object['apiVersion']), String(object['kind']));
    const isNamespaced = isObject(object['metadata']) && 'namespace' in object['metadata'];
    const ref = { name: nameOf(object), namespace: isNamespaced ? namespace : undefined };
    const metadata = (await kube.get(resource, ref))?.metadata;
    // A namespace that the chart did not make may be shared, and a user may have made an account of the same name.
    const isOwn = resource.kind === 'CustomResourceDefinition' || metadata?.labels?.[PART_OF] === 'patchbay';
    return metadata && isOwn ? [{ resource, metadata, role: roleOf(object) }] : [];
  });
  return (await Promise.all(found)).flat();
}

export const describe = ({ resource, metadata }: Installed): string => `${resource.kind}/${metadata.name}`;
