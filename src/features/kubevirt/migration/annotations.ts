import { NODES } from '../../../kube/core.ts';
import type { Labels } from '../../../kube/selectors.ts';
import { DEFAULT_ANNOTATION_KEY, type LiveMigration } from './settings.ts';
import { nodeReadiness } from '../../system-network/readiness.ts';
import { tryEach, type LeaderContext } from '../../system-network/cluster/context.ts';

/** Records which custom key was written to the Node, so that it can be removed after the setting changes. */
const KEY_ANNOTATION = 'patchbay.dev/migration-iface-key';

/** The merge patch that sets `key` to the interface's name and removes earlier keys. Empty if nothing differs. */
function annotationChanges(
  present: Labels,
  key: string,
  name: string | undefined,
): Record<string, string | null> {
  const wanted = {
    [DEFAULT_ANNOTATION_KEY]: undefined,
    [present[KEY_ANNOTATION] ?? key]: undefined,
    [KEY_ANNOTATION]: key === DEFAULT_ANNOTATION_KEY ? undefined : name && key,
    [key]: name,
  };
  const changed = Object.entries(wanted).filter(([one, value]) => present[one] !== value);
  return Object.fromEntries(changed.map(([one, value]) => [one, value ?? null]));
}

export function annotateNodes(
  { kube, nodes, networks, reporters }: LeaderContext,
  settings: LiveMigration,
): Promise<void> {
  const network = networks.get({ name: settings.systemNetworkName ?? '' });
  return tryEach(nodes.list(), async (node) => {
    const { metadata } = node;
    const name = network && nodeReadiness(network, node, reporters.get(metadata)).up?.interface;
    const annotations = annotationChanges(metadata.annotations ?? {}, settings.annotationKey, name);
    if (Object.keys(annotations).length > 0) await kube.patch(NODES, metadata, { metadata: { annotations } });
  });
}
