// What a CNI call from the runtime says, in the engine's terms.
import type { CniRequest } from '../cni/protocol.ts';
import type { AttachmentSpec, NetworkConfig, Sandbox } from '../model/attachment.ts';
import { Fault } from '../model/fault.ts';
import { JsonObject } from '../model/schema.ts';

export function sandboxOf({ containerId, netns, args, pluginFolders }: CniRequest): Sandbox {
  const arg = (name: string): string => args.find(([key]) => key === name)?.[1] ?? '';
  const pod = { namespace: arg('K8S_POD_NAMESPACE'), name: arg('K8S_POD_NAME'), uid: arg('K8S_POD_UID') };
  return { id: containerId, netns, args, pod, pluginFolders };
}

export function runtimeConfigOf({ config }: CniRequest): JsonObject {
  return JsonObject.safeParse(config['runtimeConfig']).data ?? {};
}

export function noPrimaryNetwork(): Fault {
  return new Fault('NoPrimaryNetwork', "this node's CNI config folder has no primary network; install one");
}

/** The node's own primary network, from a file in the runtime's config folder. Throws if there is none. */
export function primarySpec(config: NetworkConfig | undefined, name: string): AttachmentSpec {
  if (!config) throw noPrimaryNetwork();
  const ref = { namespace: '', name: config.name };
  return { interface: name, selection: ref, network: { ...ref, config, annotations: {} }, primary: true };
}
