// The life of an attachment.
import { Fault } from '../model/fault.ts';
import type { AttachmentFields, AttachmentRecord, Phase } from '../model/record.ts';

/** Each phase, with those that may follow it. A record begins as `claiming`, or as `attached` if it is adopted. */
export const MOVES: Readonly<Record<Phase, readonly Phase[]>> = {
  /** Part of a change that has not committed. It may hold addresses, and has no link. */
  claiming: ['adding', 'changing', 'releasing'],
  /** Likewise, and its link may exist. It goes back to `claiming` where that was never begun. */
  adding: ['attached', 'removing', 'claiming'],
  /** Likewise, on the link of the `attached` record with the same interface. */
  changing: ['attached', 'releasing'],
  /** Whole and in use. It goes straight to `releasing` when a `changing` record takes its link over. */
  attached: ['unplugging', 'removing', 'releasing'],
  /** Its link is to be removed. It keeps its addresses. */
  unplugging: ['unplugged', 'removing'],
  /** Its link is gone, and is to be made again. It keeps its addresses. */
  unplugged: ['replugging', 'releasing'],
  /** Its link is being made again. */
  replugging: ['attached', 'unplugging'],
  /** Its link is to be removed for good. */
  removing: ['releasing'],
  /** Its link is gone, and its addresses are to be released. Then the record is dropped. */
  releasing: [],
};

/** The phases of an attachment that the Pod is meant to have, whether or not its link is there. */
export const COMMITTED: readonly Phase[] = ['attached', 'unplugging', 'unplugged', 'replugging'];

/** A record with those of the fields that its phase has. */
export function recordIn(phase: Phase, fields: AttachmentFields): AttachmentRecord {
  const { link, state, stepStates, result, former, startedStages, undoFailures, ...always } = fields;
  switch (phase) {
    case 'claiming':
    case 'releasing':
      return { ...always, phase };
    case 'unplugged':
      return { ...always, phase, former };
    case 'attached':
    case 'changing':
      if (!link) throw new Fault('InternalError', `an attachment cannot be ${phase} with no link`);
      return { ...always, phase, link, state, stepStates, result };
    default:
      return { ...always, phase, link, state, stepStates, result, former, startedStages, undoFailures };
  }
}

export function moved(
  record: AttachmentRecord,
  phase: Phase,
  fields?: Partial<AttachmentFields>,
): AttachmentRecord {
  if (!MOVES[record.phase].includes(phase))
    throw new Fault('InternalError', `an attachment cannot go from ${record.phase} to ${phase}`);
  return recordIn(phase, { ...record, ...fields });
}
