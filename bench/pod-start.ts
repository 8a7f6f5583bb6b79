// Real Pods, from their creation until they run, beside the same Pods with no annotation.
import { createInterface } from 'node:readline';
import type { V1Pod } from '@kubernetes/client-node';
import type { Cluster } from '../lab/cluster/cluster.ts';
import type { Namespace } from '../lab/cluster/namespace.ts';
import { trustJson } from '../lab/cluster/shell.ts';
import { untilQuiet } from './processes.ts';
import { compare, figure } from './report.ts';
import { macvlan } from './runtime.ts';
import { nodeMemory, type Stack } from './stack.ts';
import { upTo } from './statistics.ts';

const PODS = 40;

/** By a watch, since lists would cost more for the Pods that have more status. */
async function untilRunning({ api }: Cluster, { name }: Namespace): Promise<void> {
  const running = new Set<string | undefined>();
  const watch = await api.stream(
    `/api/v1/namespaces/${name}/pods?watch=1&resourceVersion=0&fieldSelector=status.phase=Running`,
  );
  for await (const line of createInterface(watch)) {
    if (running.add(trustJson<{ object: V1Pod }>(line).object.metadata?.name).size < PODS) continue;
    return void watch.destroy();
  }
  throw new Error(`only ${running.size} of ${PODS} Pods ran`);
}

async function timeStart(cluster: Cluster, networks?: string, whileRunning?: () => void): Promise<number> {
  await using ns = await cluster.namespace().create({ admission: true });
  await ns.nad('pool', macvlan('pool', { type: 'whereabouts', range: '198.19.2.0/24' }));
  await untilQuiet();
  const start = performance.now();
  const created = upTo(PODS).map((at) => ns.createPod(`p${at}`, { node: `w${(at % 2) + 1}`, networks }));
  await untilRunning(cluster, ns);
  const time = performance.now() - start;
  for (const pod of networks ? await Promise.all(created) : []) {
    if ((await pod.addresses('net1')).length !== 1) throw new Error(`${pod.name} runs with no address`);
  }
  whileRunning?.();
  return time;
}

export async function benchPodStart(stack: Stack): Promise<void> {
  let memory = 0;
  const readMemory = (): void => {
    memory = nodeMemory(stack);
  };
  await compare(5, [
    {
      name: `${PODS} Pods on 2 nodes start with addresses of one pool`,
      baseline: () => timeStart(stack.cluster),
      work: () => timeStart(stack.cluster, 'pool', readMemory),
      most: stack.target(1.15),
    },
  ]);
  figure('Resident memory of a node with the last of those Pods', memory, 'MiB', stack.target(95));
}
