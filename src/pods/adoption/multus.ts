// Takes over the sandboxes that Multus set up, touching none of their links.
import type { CachedAttachment, MultusCache } from '../../cni/multus-cache.ts';
import type { Engine } from '../../engine/engine.ts';
import type { Pod } from '../../kube/core.ts';
import type { Sandbox, Selection } from '../../model/attachment.ts';
import { reportedIn } from '../../model/network-status.ts';
import type { Entry } from '../../model/plan.ts';
import type { Networks } from '../networks.ts';
import { selectionsOf } from '../pod.ts';
import { matchEntries } from './match-entries.ts';

/** An annotation that does not parse explains no interface, and so changes none. */
function readableSelections(pod: Pod | undefined): readonly Selection[] {
  try {
    return pod ? selectionsOf(pod).selections : [];
  } catch {
    return [];
  }
}

export class MultusAdoption {
  readonly #engine: Engine;
  readonly #networks: Networks;
  readonly #cache: MultusCache;

  constructor(engine: Engine, networks: Networks, cache: MultusCache) {
    this.#engine = engine;
    this.#networks = networks;
    this.#cache = cache;
    engine.onReconciled(({ record, ended }) => {
      if (ended && record.origin !== 'delegate') cache.forget(record.key);
    });
  }

  /** False where Multus did not make this sandbox. */
  async adopt(sandbox: Sandbox, primaryInterface: string, pod?: Pod): Promise<boolean> {
    const cached = this.#cache.read(sandbox.id);
    if (cached.length === 0) return false;
    const entries: Entry[] = [];
    for (const selection of readableSelections(pod))
      entries.push({ selection, network: await this.#networks.fetch(selection) });
    const reported = reportedIn(pod?.metadata.annotations);
    // A tenant can edit the status, so it gives a name and nothing more: the config is the cache's.
    const nameOf = (one: CachedAttachment): Pick<Selection, 'namespace' | 'name'> => {
      const text = reported.find((entry) => entry.interface === one.interface)?.name ?? '';
      const [, namespace = sandbox.pod.namespace || 'default', name = one.config.name] =
        /^([a-z0-9-]{1,63})\/([a-z0-9.-]{1,253})$/.exec(text) ?? [];
      return { namespace, name };
    };
    const { attachments, unasked } = matchEntries({ cached, primaryInterface, entries, nameOf });
    const origin = attachments[0]?.spec.primary ? 'added' : 'found';
    await this.#engine.adopt(
      { key: sandbox.id, origin, sandbox: { ...sandbox, defaultNetworks: [...unasked] } },
      attachments,
    );
    return true;
  }
}
