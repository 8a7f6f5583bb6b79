import { type AttachmentSpec, qualifiedName } from '../model/attachment.ts';
import { asFault, Fault } from '../model/fault.ts';
import type { Problem } from '../model/plan.ts';
import { describeDetail, type ConditionDetail } from '../model/status.ts';

export function subjectOf(spec: AttachmentSpec): Pick<Problem, 'interface' | 'network'> {
  return { interface: spec.interface, network: qualifiedName(spec.network) };
}

export function detailOf({ fault, ...subject }: Problem): ConditionDetail {
  return { ...subject, reason: fault.reason, message: fault.message, ready: false };
}

export function describeProblem(problem: Problem): string {
  return describeDetail(detailOf(problem));
}

/** A failure that is known to be one attachment's. */
export class AttachmentFault extends Fault {
  readonly problem: Problem;

  constructor(problem: Problem) {
    const { fault } = problem;
    super(fault.reason, describeProblem(problem), { cause: fault, awaitsLink: fault.awaitsLink });
    this.problem = problem;
  }
}

/** Blames this attachment, unless the error already names one. */
export function problemOf(spec: AttachmentSpec, error: unknown): Problem {
  return error instanceof AttachmentFault ? error.problem : { ...subjectOf(spec), fault: asFault(error) };
}
