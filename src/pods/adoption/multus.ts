// Takes over the sandboxes that Multus set up, touching none of their links.
import type { MultusCache } from '../../cni/multus-cache.ts';
import type { Engine } from '../../engine/engine.ts';
import type { Pod } from '../../kube/core.ts';
import type { Sandbox, Selection } from '../../model/attachment.ts';
import type { Entry } from '../../model/plan.ts';
import type { Networks } from '../networks.ts';
import { selectionsOf } from '../pod.ts';
import { matchEntries } from './match-entries.ts';

/** An annotation that does not parse explains no interface, and so changes none. */
export function readableSelections(pod: Pod | undefined): readonly Selection[] {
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

  get hasSandboxes(): boolean {
    return this.#cache.inUse;
  }

  /** Whether Multus gave the sandbox more than its primary network. */
  gaveNetworks(sandboxId: string): boolean {
    return this.#cache.read(sandboxId).length > 1;
  }

  /** False where Multus did not make this sandbox. */
  async adopt(sandbox: Sandbox, primaryInterface: string, pod?: Pod): Promise<boolean> {
    const cached = this.#cache
      .read(sandbox.id)
      .map((one) => ({ ...one, config: this.#networks.withDefaults(one.config) }));
    if (cached.length === 0) return false;
    const entries: Entry[] = [];
    for (const selection of readableSelections(pod))
      entries.push({ selection, network: await this.#networks.fetch(selection) });
    // The Pod's network-status is not read, since its tenant can edit it.
    const { attachments, unasked } = matchEntries({
      cached,
      primaryInterface,
      entries,
      namespace: sandbox.pod.namespace || 'default',
      networks: this.#networks.cachedAll(),
    });
    const origin = attachments[0]?.spec.primary ? 'added' : 'found';
    await this.#engine.adopt(
      { key: sandbox.id, origin, sandbox: { ...sandbox, defaultNetworks: [...unasked] } },
      attachments,
    );
    return true;
  }
}
