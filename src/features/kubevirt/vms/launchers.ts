// Finds the VM that a Pod runs, and has its annotation read as KubeVirt means it.
import { COMMITTED } from '../../../engine/phases.ts';
import type { KubeClient } from '../../../kube/client.ts';
import type { AttachmentSpec, PodRef } from '../../../model/attachment.ts';
import type { Reviser } from '../../../model/desired-state.ts';
import { faultAbout } from '../../../model/fault.ts';
import type { Sandboxes } from '../../../model/record.ts';
import type { Clock } from '../../../runtime/clock.ts';
import { type Instance, VM_KINDS, type VmKinds } from './objects.ts';
import { revisePrimary, reviseSecondary } from './selections.ts';

const RETRY_MS = 5000;

export interface LauncherDeps {
  readonly kube: Pick<KubeClient, 'get'>;
  readonly node: string;
  readonly clock: Clock;
}

export class Launchers {
  readonly #deps: LauncherDeps;
  /** A Pod's instance is read again only when its annotation lists other interfaces. */
  readonly #read = new WeakMap<PodRef, { readonly listed: string; readonly instance?: Instance }>();
  readonly #retrying = new Set<string>();
  #sandboxes: Pick<Sandboxes, 'recordsOf' | 'wake'> | undefined;

  constructor(deps: LauncherDeps) {
    this.#deps = deps;
  }

  start(sandboxes: Pick<Sandboxes, 'recordsOf' | 'wake'>): void {
    this.#sandboxes = sandboxes;
  }

  readonly revise: Reviser = async (selections, { pod, running, primary }) => {
    const { apiVersion, kind } = pod.controller ?? {};
    const kinds = VM_KINDS.find(
      ({ instances }) => instances.kind === kind && instances.apiVersion === apiVersion,
    );
    const present = this.#attached(running);
    if (!kinds || selections.length + present.length === 0) return { selections, warnings: [] };
    const listed = selections.map((selection) => selection.interface).join();
    if (this.#read.get(pod)?.listed !== listed)
      this.#read.set(pod, { listed, instance: await this.#instanceOf(pod, kinds, running) });
    const launcher = {
      instance: this.#read.get(pod)?.instance,
      kind: kinds.retainer.kind,
      node: this.#deps.node,
    };
    return primary
      ? { selections: selections.map((selection) => revisePrimary(selection, launcher)), warnings: [] }
      : reviseSecondary(selections, present, launcher);
  };

  #attached(sandboxId: string | undefined): AttachmentSpec[] {
    return (sandboxId === undefined ? [] : (this.#sandboxes?.recordsOf(sandboxId) ?? []))
      .flatMap(({ attachments }) => attachments)
      .filter(({ phase, spec }) => COMMITTED.includes(phase) && !spec.primary)
      .map(({ spec }) => spec);
  }

  /** Anyone can write an owner reference. It counts only where the Pod's own namespace has that very object. */
  async #instanceOf(
    { namespace, controller }: PodRef,
    { instances }: VmKinds,
    running: string | undefined,
  ): Promise<Instance | undefined> {
    try {
      const instance = await this.#deps.kube.get(instances, { namespace, name: controller?.name ?? '' });
      return instance?.metadata.uid === controller?.uid ? instance : undefined;
    } catch (error) {
      if (running !== undefined) this.#retry(running);
      throw faultAbout(`cannot read the Pod's ${instances.kind}`, error);
    }
  }

  #retry(sandboxId: string): void {
    if (this.#retrying.has(sandboxId)) return;
    this.#retrying.add(sandboxId);
    this.#deps.clock.after(RETRY_MS, () => {
      this.#retrying.delete(sandboxId);
      this.#sandboxes?.wake(sandboxId);
    });
  }
}
