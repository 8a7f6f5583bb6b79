// The label by which an agent watches only its own node's objects of a kind.
import { hash } from 'node:crypto';

export const NODE_LABEL = 'patchbay.dev/node';

/** A Node's name can be longer than a label's value. */
export function nodeLabel(nodeName: string): string {
  return nodeName.length <= 63 ? nodeName : hash('sha256', nodeName).slice(0, 32);
}
