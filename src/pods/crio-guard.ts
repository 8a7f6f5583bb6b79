// At each start, CRI-O credits all running Pods to the first network in the config folder, and sends DEL for what its
// cache holds under the name of any other network there. Pods that started under Multus are cached under Multus's
// name, so they would lose their interfaces once Patchbay's config is the first.
import { readdirSync } from 'node:fs';
import { readConfigFiles } from '../cni/config-files.ts';
import { findPrimary, OWN_CONFIG } from '../cni/own-config.ts';
import type { ContainerRuntime } from '../kubelet/cri.ts';
import { asFault } from '../model/fault.ts';
import { exists } from '../runtime/files.ts';

/** libcni's, with a file `NETWORK-SANDBOX-INTERFACE` for each attachment. */
const CACHE = '/var/lib/cni/results';

/** Why Patchbay must not take this node over yet, if it must not. */
export async function takeoverObstacle(
  configFolder: string,
  runtime: Pick<ContainerRuntime, 'name' | 'readySandboxes'>,
  cache = CACHE,
): Promise<string | undefined> {
  const { files } = readConfigFiles(configFolder);
  const first = files[0]?.name === OWN_CONFIG ? undefined : files[0]?.list.name;
  if (first === undefined || first === findPrimary(files)?.list.name || !exists(cache)) return undefined;
  const cached = readdirSync(cache).filter((name) => name.startsWith(`${first}-`));
  try {
    if (cached.length === 0 || (await runtime.name()) !== 'cri-o') return undefined;
  } catch (error) {
    if (asFault(error).reason === 'RuntimeUnavailable') return undefined;
    throw error;
  }
  const running = (await runtime.readySandboxes()).filter(({ id }) =>
    cached.some((name) => name.startsWith(`${first}-${id}-`)),
  );
  if (running.length === 0) return undefined;
  return `CRI-O runs ${running.length} Pods under the network "${first}", and its next start would take their interfaces away once Patchbay is in place; drain this node, then remove ${files[0]?.name}`;
}
