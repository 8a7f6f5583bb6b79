import type { KubeClient } from '../../../kube/client.ts';
import type { Node } from '../../../kube/core.ts';
import type { Informer } from '../../../kube/informer.ts';
import type { Host } from '../../../linux/host.ts';
import { readMigrationAddress, readMigrationFacts } from './lookup.ts';
import { CHECK_PREFIX, type PathCheck } from './report.ts';
import { problemOf } from '../../system-network/readiness.ts';
import { probePath } from './path.ts';

interface Deps {
  readonly nodeName: string;
  readonly host: Host;
  readonly kube: KubeClient;
  readonly nodes: Informer<Node>;
  readonly publish: (checks: readonly PathCheck[] | undefined) => void;
}

const MAX_CHECKS = 32;

/** A request names a node and never an address, so the agent probes nothing but the cluster's own nodes. */
async function check({ kube, host, nodeName }: Deps, id: string, target: string): Promise<PathCheck> {
  try {
    const facts = await readMigrationFacts(kube);
    const from = await readMigrationAddress(kube, facts, nodeName);
    const to = await readMigrationAddress(kube, facts, target);
    return { id, bytes: await probePath(host, { from, to, dedicated: facts.network !== undefined }) };
  } catch (error) {
    return { id, problem: problemOf(error).message };
  }
}

/** Answers each request on the Node once, and publishes the answer until the request's annotation is removed. */
export function answerPathChecks(deps: Deps): void {
  const answers = new Map<string, PathCheck | undefined>();
  const publish = (): void => {
    const given = [...answers.values()].flatMap((answer) => answer ?? []);
    deps.publish(given.length > 0 ? given : undefined);
  };
  const answerRequests = (node: Node | undefined): void => {
    const requests = Object.entries(node?.metadata.annotations ?? {})
      .filter(([key]) => key.startsWith(CHECK_PREFIX))
      .map(([key, target]) => [key.slice(CHECK_PREFIX.length), target] as const);
    // IDs begin with a timestamp, so abandoned requests cannot crowd out new ones.
    const newest = new Map(requests.toSorted(([a], [b]) => (a < b ? -1 : 1)).slice(-MAX_CHECKS));
    for (const id of answers.keys()) if (!newest.has(id)) answers.delete(id);
    for (const [id, target] of newest) {
      if (answers.has(id)) continue;
      answers.set(id, undefined);
      void check(deps, id, target).then((answer) => {
        if (!answers.has(id)) return;
        answers.set(id, answer);
        publish();
      });
    }
    publish();
  };
  deps.nodes.onChange((_, node) => answerRequests(node));
  for (const node of deps.nodes.list()) answerRequests(node);
}
