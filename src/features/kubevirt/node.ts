import { systemClock } from '../../runtime/clock.ts';
import type { NodeContext } from '../context.ts';
import type { NodeHalf } from '../feature.ts';
import { answerPathChecks } from './migration/path-checks.ts';
import { Launchers } from './vms/launchers.ts';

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
  if (!context.options.kubevirt) return {};
  const launchers = new Launchers({ kube, node: nodeName, clock: systemClock });
  return { start: (sandboxes) => launchers.start(sandboxes), revise: launchers.revise };
}
