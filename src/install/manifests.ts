import type { JsonObject } from '../model/schema.ts';
import { crdOf } from './crd.ts';
import { FEATURES } from './features.ts';
import { agentDaemonSet, controllerDeployment, type Install, labelsOf } from './workloads.ts';

const RBAC = 'rbac.authorization.k8s.io';

export function crdManifests(): JsonObject[] {
  return FEATURES.flatMap(({ crds }) => crds ?? []).map(crdOf);
}

function accessOf(role: 'agent' | 'controller', namespace: string): JsonObject[] {
  const name = `patchbay-${role}`;
  const grant = (kind: string, scope: 'cluster' | 'namespace'): JsonObject[] => {
    const metadata = {
      name,
      namespace: scope === 'namespace' ? namespace : undefined,
      labels: labelsOf(name),
    };
    const rules = FEATURES.flatMap((feature) => feature[role]?.[scope] ?? []);
    const subjects = [{ kind: 'ServiceAccount', name, namespace }];
    return [
      { apiVersion: `${RBAC}/v1`, kind, metadata, rules },
      {
        apiVersion: `${RBAC}/v1`,
        kind: `${kind}Binding`,
        metadata,
        roleRef: { apiGroup: RBAC, kind, name },
        subjects,
      },
    ];
  };
  const account = {
    apiVersion: 'v1',
    kind: 'ServiceAccount',
    metadata: { name, namespace, labels: labelsOf(name) },
  };
  return [account, ...grant('ClusterRole', 'cluster'), ...grant('Role', 'namespace')];
}

/** The whole install, in an order that `kubectl apply` can take in one go. */
export function installManifests(install: Install): JsonObject[] {
  const { namespace } = install;
  const labels = { 'pod-security.kubernetes.io/enforce': 'privileged' };
  return [
    ...crdManifests(),
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace, labels } },
    ...accessOf('agent', namespace),
    ...accessOf('controller', namespace),
    agentDaemonSet(install),
    controllerDeployment(install),
    ...FEATURES.flatMap((feature) => feature.objects?.(install) ?? []),
  ];
}
