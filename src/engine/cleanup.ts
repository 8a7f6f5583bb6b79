// Rollback, crash recovery and teardown are one path, and need nothing but the record.
import type { AttachmentSpec } from '../model/attachment.ts';
import { same } from '../model/equality.ts';
import { Fault, messageOf } from '../model/fault.ts';
import type { Problem } from '../model/plan.ts';
import type { PodNetns } from '../model/pod-netns.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { onlyStepsDiffer } from './in-place.ts';
import type { Links } from './link.ts';
import { AttachmentFault, problemOf } from './problem.ts';
import { allTo } from './record-writer.ts';
import type { SandboxState } from './sandbox-state.ts';
import { MAX_UNDO_FAILURES } from './unplug.ts';

/** Retries of a claim during an API outage queue the same release again and again. Keep one. */
function dropRepeatedReleases({ writer }: SandboxState): void {
  const unknown = writer.inPhase('releasing').filter(({ lease, devices }) => !lease && !devices);
  for (const record of unknown)
    if (unknown.find(({ spec }) => same(spec, record.spec)) !== record) writer.drop(record.id);
}

export class Cleanup {
  readonly #links: Links;
  readonly #podNetns: PodNetns;

  constructor(links: Links, podNetns: PodNetns) {
    this.#links = links;
    this.#podNetns = podNetns;
  }

  /** Undoes what has not committed and finishes what is to go. Returns what failed; that does not stop the rest. */
  async run(sandbox: SandboxState): Promise<Problem[]> {
    const { writer } = sandbox;
    const { deleted, attachments } = sandbox.record;
    if (!deleted && attachments.every(({ phase }) => phase === 'attached' || phase === 'unplugged'))
      return [];
    await this.#rollBackUncommitted(sandbox);
    if (deleted) {
      writer.move(...allTo('removing', writer.inPhase('attached', 'unplugging')));
      writer.move(...allTo('releasing', writer.inPhase('unplugged')));
    }
    dropRepeatedReleases(sandbox);

    const problems: Problem[] = [];
    const attempt = ({ spec }: AttachmentRecord, work: Promise<void>) =>
      work.catch((error: unknown) => problems.push(problemOf(spec, error)));
    for (const record of writer.inPhase('removing', 'unplugging').toReversed())
      await attempt(record, this.#unplug(sandbox, record));
    await Promise.all(
      writer.inPhase('releasing').map((record) => attempt(record, this.#release(sandbox, record))),
    );
    if (!deleted || sandbox.record.attachments.length > 0) await writer.trySave();
    return problems;
  }

  /** Runs under a backoff of its own, so that edits do not hammer a plugin whose DEL fails. */
  async runIfDue(sandbox: SandboxState): Promise<Problem[]> {
    let problems: Problem[] | undefined;
    const last = await sandbox.retries.attempt('cleanup', async () => {
      problems = await this.run(sandbox);
      return problems[0] && { problem: problems[0] };
    });
    return problems ?? (last ? [last] : []);
  }

  /** A removal that is still pending may look for its link by name, so no new link can have that name yet. */
  async requireFreeNames(
    sandbox: SandboxState,
    specs: readonly AttachmentSpec[],
    leaving: readonly AttachmentRecord[] = [],
  ): Promise<void> {
    if (specs.length === 0) return;
    const removing = (name: string) =>
      sandbox.writer.inPhase('removing').filter(({ spec }) => spec.interface === name);
    // A failed ADD whose DEL fails too gets one last try, and then makes way.
    const failed = specs
      .flatMap((spec) => removing(spec.interface))
      .filter(({ undoFailures }) => undoFailures);
    for (const { id } of failed) sandbox.writer.update(id, { undoFailures: MAX_UNDO_FAILURES });
    if (failed.length > 0) await this.run(sandbox);

    for (const spec of specs) {
      const inUse = (why: string) => new AttachmentFault(problemOf(spec, new Fault('InterfaceInUse', why)));
      if (removing(spec.interface).length > 0)
        throw inUse('the interface that had this name is still being removed');
      // A guest's host leaves a placeholder under the name, which the attachment's steps know how to treat.
      if (spec.selection.guest) continue;
      const holder = this.#podNetns.indexOf(sandbox.netns, spec.interface);
      if (holder !== undefined && !leaving.some(({ link }) => link?.index === holder))
        throw inUse('the Pod already has a link of this name; choose another "interface"');
    }
  }

  async #rollBackUncommitted(sandbox: SandboxState): Promise<void> {
    const { writer } = sandbox;
    writer.move(...allTo('unplugging', writer.inPhase('replugging')));
    for (const record of writer.inPhase('claiming', 'adding', 'changing').toReversed()) {
      if (record.phase === 'changing') await this.#revert(sandbox, record);
      writer.move({ id: record.id, to: record.phase === 'adding' ? 'removing' : 'releasing' });
      // It may have taken over claims that the attachments which stay still need.
      if (sandbox.secondary().some(({ lease }) => lease)) sandbox.dirty.add('addresses');
    }
  }

  async #revert(sandbox: SandboxState, changed: AttachmentRecord): Promise<void> {
    const links = this.#links;
    const original = sandbox.writer
      .inPhase('attached')
      .find(({ spec }) => spec.interface === changed.spec.interface);
    if (!original || sandbox.record.deleted || !sandbox.hasNetns()) return;
    try {
      const sameLease = same(changed.lease, original.lease);
      if (
        !sameLease ||
        !onlyStepsDiffer(links.chainOf(sandbox, changed.id), links.chainOf(sandbox, original.id))
      )
        await links.update(sandbox, changed.id, original.id);
      await links.updateSteps(sandbox, changed.id, original.id);
      await links.dropSteps(sandbox, changed.id, original.id);
    } catch (error) {
      sandbox.log.warn({ cause: messageOf(error) }, 'cannot undo a change in place; replugging');
      sandbox.writer.move({ id: original.id, to: 'unplugging' });
    }
  }

  async #unplug(sandbox: SandboxState, { id, devices }: AttachmentRecord): Promise<void> {
    await this.#links.unplug(sandbox, id);
    // Once the device is free, a replay of this removal could meet its next owner.
    if (devices) await sandbox.writer.trySave();
  }

  async #release(sandbox: SandboxState, { id, spec, lease }: AttachmentRecord): Promise<void> {
    sandbox.writer.update(id, { devices: undefined });
    const others = sandbox.record.attachments.filter(({ phase }) => phase !== 'releasing');
    const keep = new Set(
      others.flatMap((other) => other.lease?.ips ?? []).flatMap(({ claim }) => claim ?? []),
    );
    const { addresses } = this.#links.chainOf(sandbox, id);
    if (addresses && !addresses.source.needsLink)
      await sandbox.call('release', spec, () => addresses.source.release(addresses.job, lease, keep));
    sandbox.writer.drop(id);
  }
}
