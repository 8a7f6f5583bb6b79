import type { NodeContext } from '../context.ts';
import type { NodeHalf } from '../feature.ts';
import { answerPathChecks } from './migration/path-checks.ts';

export function open(context: NodeContext): NodeHalf {
  const { host, kube, nodes, publisher } = context;
  const { nodeName } = context.options;
  answerPathChecks({
    nodeName,
    host,
    kube,
    nodes,
    publish: (checks) => publisher.publish('pathChecks', checks),
  });
  return {};
}
