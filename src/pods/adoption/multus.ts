// Takes over the sandboxes that Multus set up, touching none of their links.
import type { CachedAttachment, MultusCache } from '../../cni/multus-cache.ts';
import type { Engine } from '../../engine/engine.ts';
import type { Pod } from '../../kube/core.ts';
import { parseNetworksAnnotation } from '../../model/annotation.ts';
import type { Sandbox, Selection } from '../../model/attachment.ts';
import { NETWORKS_ANNOTATION } from '../../model/names.ts';
import type { Entry } from '../../model/plan.ts';
import { reportedIn } from '../../model/network-status.ts';
import { inherit } from './match-entries.ts';
import type { Networks } from '../networks.ts';

export interface AdoptionParts {
  readonly engine: Engine;
  readonly networks: Networks;
  readonly multus: MultusCache;
}

/** An annotation that does not parse explains no interface, and so changes none. */
function selectionsOf({ metadata }: Pod): readonly Selection[] {
  try {
    return parseNetworksAnnotation(metadata.annotations?.[NETWORKS_ANNOTATION], metadata.namespace ?? '')
      .selections;
  } catch {
    return [];
  }
}

/** False where Multus did not make this sandbox. With no Pod, the record is good only for a teardown. */
export async function adoptFromMultus(
  { engine, networks, multus }: AdoptionParts,
  sandbox: Sandbox,
  primaryInterface: string,
  pod?: Pod,
): Promise<boolean> {
  const cached = multus.read(sandbox.id);
  if (cached.length === 0) return false;
  const entries: Entry[] = [];
  for (const selection of pod ? selectionsOf(pod) : [])
    entries.push({ selection, network: await networks.fetch(selection) });
  const reported = reportedIn(pod?.metadata.annotations);
  // A tenant can edit the status, so it gives a name and nothing more: the config is the cache's.
  const nameOf = (one: CachedAttachment): Pick<Selection, 'namespace' | 'name'> => {
    const text = reported.find((entry) => entry.interface === one.interface)?.name ?? '';
    const [, namespace = sandbox.pod.namespace || 'default', name = one.config.name] =
      /^([a-z0-9-]{1,63})\/([a-z0-9.-]{1,253})$/.exec(text) ?? [];
    return { namespace, name };
  };
  const { attachments, unasked } = inherit({ cached, primaryInterface, entries, nameOf });
  const origin = attachments[0]?.primary ? 'added' : 'found';
  await engine.adopt(
    { key: sandbox.id, origin, sandbox: { ...sandbox, defaultNetworks: [...unasked] } },
    attachments,
  );
  return true;
}
