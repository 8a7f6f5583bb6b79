import { asFault } from '../model/fault.ts';

export interface Finding {
  readonly severity: 'error' | 'warning';
  /** The object's field that it is about. The message goes on from there, as in `ipam.range: ...`. */
  readonly path: readonly string[];
  readonly reason: string;
  readonly message: string;
}

/** Any other fault depends on grants or on a node, which can change while the object stays. */
const BROKEN = ['InvalidNetwork', 'InvalidAnnotation', 'InvalidObject', 'LimitExceeded'];

export function warning(path: readonly string[], message: string): Finding {
  return { severity: 'warning', path, reason: 'LikelyMistake', message };
}

export function error(path: readonly string[], cause: unknown): Finding {
  const { reason, message } = asFault(cause);
  return { severity: 'error', path, reason, message };
}

/** Runs a check of the kind that the agent makes, which returns warnings and throws a Fault. */
export function findingsOf(path: readonly string[], check: () => readonly string[]): Finding[] {
  try {
    return check().map((message) => warning(path, message));
  } catch (thrown) {
    const found = error(path, thrown);
    if (found.reason === 'InternalError') throw thrown;
    return [BROKEN.includes(found.reason) ? found : { ...found, severity: 'warning' }];
  }
}
