// Which nodes a VM could migrate to. Pure.
import type { Node } from '../../../kube/core.ts';
import { meets, requiring } from '../selector.ts';
import { type Instance, type Migration, SCHEDULABLE_LABEL } from './kubevirt-kinds.ts';

/**
 * By cordons, taints' keys, selectors and required node affinity. Where it errs, it includes a node that the
 * scheduler would not take, so a migration that could work is never refused.
 */
export function possibleTargets(nodes: readonly Node[], instance: Instance, migration: Migration): Node[] {
  const { nodeSelector, affinity, tolerations = [] } = instance.spec ?? {};
  const hasHandlers = nodes.some(({ metadata }) => metadata.labels?.[SCHEDULABLE_LABEL] !== undefined);
  const required = requiring({
    ...(hasHandlers && { [SCHEDULABLE_LABEL]: 'true' }),
    ...migration.spec.addedNodeSelector,
    ...nodeSelector,
  });
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
  const bars = (taint: { key: string; effect: string }): boolean =>
    taint.effect !== 'PreferNoSchedule' && !tolerations.some(({ key }) => !key || key === taint.key);
  return nodes.filter(
    ({ metadata: { name, labels }, spec }) =>
      name !== instance.status?.nodeName &&
      !spec?.unschedulable &&
      !spec?.taints?.some(bars) &&
      meets(required, labels) &&
      (terms?.some(
        ({ matchExpressions = [], matchFields = [] }) =>
          meets(matchExpressions, labels) && meets(matchFields, { 'metadata.name': name }),
      ) ??
        true),
  );
}
