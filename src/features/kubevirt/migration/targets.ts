// Which nodes a VM could migrate to. Pure.
import type { Node } from '../../../kube/core.ts';
import { matchesAffinity, meets, requiring } from '../../../kube/selectors.ts';
import type { Instance, Migration } from '../kinds.ts';

/**
 * Approximates the scheduler by cordons, taint keys, selectors and required node affinity. It may include a node that
 * the scheduler would reject but never the reverse, so a migration that could work is never refused.
 */
export function possibleTargets(
  nodes: readonly Node[],
  instance: Instance,
  migration: Migration,
  schedulableLabel: string,
): Node[] {
  const { nodeSelector, affinity, tolerations = [] } = instance.spec ?? {};
  const hasHandlers = nodes.some(({ metadata }) => metadata.labels?.[schedulableLabel] !== undefined);
  const required = requiring({
    ...(hasHandlers && { [schedulableLabel]: 'true' }),
    ...migration.spec.addedNodeSelector,
    ...nodeSelector,
  });
  const isUntolerated = (taint: { key: string; effect: string }): boolean =>
    taint.effect !== 'PreferNoSchedule' && !tolerations.some(({ key }) => !key || key === taint.key);
  return nodes.filter(
    (node) =>
      node.metadata.name !== instance.status?.nodeName &&
      !node.spec?.unschedulable &&
      !node.spec?.taints?.some(isUntolerated) &&
      meets(required, node.metadata.labels) &&
      matchesAffinity(affinity, node),
  );
}
