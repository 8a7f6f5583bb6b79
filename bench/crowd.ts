// Sandboxes made by the benchmark in a runtime's place, so that containers' start-up is not what is measured.
import type { Cluster } from '../lab/cluster/cluster.ts';
import type { Namespace } from '../lab/cluster/namespace.ts';
import type { Pod } from '../lab/cluster/pod.ts';
import type { Worker } from '../lab/cluster/worker.ts';
import { scrape } from '../lab/metrics.ts';
import { callLine, countAddresses, withPatchbay } from './runtime.ts';
import { upTo } from './statistics.ts';

const CHART_ENV = ['NODE_OPTIONS=--max-semi-space-size=2', 'MALLOC_ARENA_MAX=1'];

const METRICS_PORT = 9641;

/** A Node that has an agent and no kubelet. */
const nodeFor = (worker: Worker): string => `bare-${worker.name}`;

/** Replaces the worker's agent with one for `nodeFor`, on the image's Node.js. */
export async function runBareAgent(
  cluster: Cluster,
  worker: Worker,
  node: string,
  flags: readonly string[] = [],
) {
  await cluster.api.apply({ kind: 'Node', metadata: { name: nodeFor(worker) } });
  worker.writeFile(
    '/lab/bin/bench-patchbay',
    `#!/bin/sh\nexec env ${[...CHART_ENV, node, ...flags, cluster.command[1]].join(' ')} "$@"\n`,
    0o755,
  );
  return (wait = true) =>
    worker.agent.runAsProcess({
      program: 'bench-patchbay',
      args: ['--node-name', nodeFor(worker), '--metrics-address', `127.0.0.1:${METRICS_PORT}`],
      wait,
    });
}

/** The bare agent's own count of its requests, watches included, and of the watches that are open. */
export async function apiTraffic(
  { api }: Cluster,
  worker: Worker,
): Promise<{ requests: number; watches: number }> {
  const lines = (await scrape(api, worker, METRICS_PORT)).split('\n');
  const total = (name: string): number =>
    lines
      .filter((line) => line.startsWith(name))
      .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
  return { requests: total('patchbay_api_requests_total'), watches: total('patchbay_api_watches') };
}

export function createPods(
  ns: Namespace,
  worker: Worker,
  prefix: string,
  count: number,
  networks: string,
): Promise<Pod[]> {
  const options = { node: nodeFor(worker), networks, spec: { tolerations: [{ operator: 'Exists' }] } };
  return Promise.all(upTo(count).map((at) => ns.createPod(`${prefix}-${at}`, options)));
}

async function script(worker: Worker, lines: readonly string[]): Promise<string> {
  worker.writeFile('/run/crowd.sh', lines.join('\n'));
  return worker.exec(['bash', '/run/crowd.sh']);
}

export async function makeNamespaces(worker: Worker, pods: readonly Pod[]): Promise<void> {
  await script(
    worker,
    pods.map(({ name }) => `ip netns add ${name}`),
  );
}

export async function deleteNamespaces(worker: Worker, pods: readonly Pod[]): Promise<void> {
  await script(
    worker,
    pods.map(({ name }) => `ip netns del ${name}`),
  );
}

/** Calls ADD for all at once, and gives the errors. `afterReboot` first has each Pod's former sandbox deleted, as a kubelet does. */
export async function addAll(worker: Worker, pods: readonly Pod[], afterReboot = false): Promise<string[]> {
  const call = withPatchbay(worker);
  const add = (pod: Pod): string => callLine('ADD', pod.name, pod, call);
  const again = (pod: Pod): string =>
    `${callLine('DEL', pod.name, pod, call).replaceAll(/CNI_NETNS=\S+/g, '')} && ${add(pod).replaceAll('CNI_CONTAINERID=', '$&next-')}`;
  const calls = pods.map((pod) => `{ ${afterReboot ? again(pod) : add(pod)} || echo "$out"; } &`);
  return (await script(worker, [...calls, 'wait'])).split('\n').filter(Boolean);
}

export async function addressCounts(worker: Worker, pods: readonly Pod[]): Promise<number[]> {
  return (
    await script(
      worker,
      pods.map(({ name }) => countAddresses(name)),
    )
  )
    .trim()
    .split('\n')
    .map(Number);
}

/** Starts the sandboxes, each of which must come up with this many addresses. */
export async function startAll(worker: Worker, pods: readonly Pod[], addresses: number): Promise<void> {
  await makeNamespaces(worker, pods);
  const [error] = await addAll(worker, pods);
  if (error || (await addressCounts(worker, pods)).some((count) => count !== addresses))
    throw new Error(`a sandbox did not get its addresses: ${error}`);
}
