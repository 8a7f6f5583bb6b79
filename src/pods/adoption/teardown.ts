import type { ConfigFolder } from '../../cni/config-folder.ts';
import type { CniRequest } from '../../cni/protocol.ts';
import type { Engine } from '../../engine/engine.ts';
import { qualifiedName } from '../../model/attachment.ts';
import { messageOf } from '../../model/fault.ts';
import { PLUGIN_TYPE } from '../../model/names.ts';
import { readNetworkConfig } from '../../model/network.ts';
import type { Log } from '../../runtime/log.ts';
import { executedPrimary, networkNameOf, runtimeConfigOf, sandboxOf } from '../request.ts';
import type { MultusAdoption } from './multus.ts';

/** For the DEL of a sandbox that has no record. The DEL goes on if this fails. */
export async function adoptForTeardown(
  { engine, multus, folder, log }: { engine: Engine; multus: MultusAdoption; folder: ConfigFolder; log: Log },
  request: CniRequest,
): Promise<void> {
  const sandbox = sandboxOf(request);
  try {
    if (await multus.adopt(sandbox, request.ifName)) return;
    // Release 0.1.0 spooled its DELs under this name, and in them the runtime has not run the primary's plugins.
    if (networkNameOf(request) !== PLUGIN_TYPE || !folder.primary) return;
    const spec = executedPrimary(readNetworkConfig(folder.primary, ''), request.ifName);
    await engine.adopt({ key: sandbox.id, origin: 'found', sandbox }, [
      { spec: { ...spec, runtimeConfig: runtimeConfigOf(request) } },
    ]);
  } catch (error) {
    log.warn(
      { pod: qualifiedName(sandbox.pod), cause: messageOf(error) },
      'only the runtime tears this sandbox down',
    );
  }
}
