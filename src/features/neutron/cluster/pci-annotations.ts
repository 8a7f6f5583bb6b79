import type { KubeClient } from '../../../kube/client.ts';
import { type Node, NODES } from '../../../kube/core.ts';
import { hasStatus } from '../../../kube/transport.ts';
import type { JsonObject } from '../../../model/schema.ts';

const PREFIX = 'patchbay.dev/pci-info-';

export function annotatedPorts({ metadata }: Node): string[] {
  return Object.keys(metadata.annotations ?? {})
    .filter((key) => key.startsWith(PREFIX))
    .map((key) => key.slice(PREFIX.length));
}

export async function annotate(
  kube: KubeClient,
  node: Node,
  portId: string,
  info: JsonObject,
): Promise<void> {
  const key = PREFIX + portId;
  const value = JSON.stringify(info);
  if (node.metadata.annotations?.[key] === value) return;
  await kube.patch(NODES, node.metadata, { metadata: { annotations: { [key]: value } } });
}

export async function removeAnnotations(
  kube: KubeClient,
  name: string,
  portIds: readonly string[],
): Promise<void> {
  if (portIds.length === 0) return;
  const annotations = Object.fromEntries(portIds.map((id) => [PREFIX + id, null]));
  try {
    await kube.patch(NODES, { name }, { metadata: { annotations } });
  } catch (error) {
    if (!hasStatus(error, 404)) throw error;
  }
}
