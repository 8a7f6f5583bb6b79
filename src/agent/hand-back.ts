// When the agent gives its node back to the previous CNI.
import { withdrawOwnConfig } from '../cni/config-folder.ts';
import { HAND_BACK, PATCHBAY_NODES } from '../kinds/patchbay-node.ts';
import { uninstallReason } from '../kube/daemon-set.ts';
import { messageOf } from '../model/fault.ts';
import type { AgentContext } from './context.ts';
import type { Watches } from './pods.ts';

/**
 * A plain process has no DaemonSet to delete, so `patchbay uninstall` asks it on its PatchbayNode. A request that was
 * there before the agent started is for an earlier one.
 */
export function onUninstallRequest({ publisher }: AgentContext, listener: () => void): void {
  publisher.onChange((before, after) => {
    const [was, is] = [before, after].map((one) => one?.metadata.annotations?.[HAND_BACK] === 'requested');
    if (before && !was && is) listener();
  });
}

/** Removes Patchbay's CNI config if no agent will follow this one. Otherwise it stays, so that new Pods wait for the next. */
export async function handBackIfLast(
  { kube, nodes, namespace, options, log }: AgentContext,
  { annotated }: Watches,
  isRequested: boolean,
): Promise<void> {
  const name = options.nodeName;
  const pod = annotated?.pods.get({ namespace, name: options.podName ?? '' });
  const cause = isRequested
    ? 'Patchbay is being uninstalled'
    : await uninstallReason(kube, pod, nodes.get({ name }));
  if (cause === undefined) return;
  withdrawOwnConfig(options.cniConfDir, log);
  log.info({ cause }, 'handed the node back to its previous CNI');
  if (!isRequested) return;
  await kube
    .patch(PATCHBAY_NODES, { name }, { metadata: { annotations: { [HAND_BACK]: 'done' } } })
    .catch((error: unknown) => log.warn({ cause: messageOf(error) }, 'cannot confirm that to the uninstall'));
}
