// Many nodes' real allocators in this process, against the real API server.
import type { Cluster } from '../lab/cluster/cluster.ts';
import { Allocator } from '../src/ipam/cluster/allocator.ts';
import { ClaimStore } from '../src/ipam/cluster/claim-store.ts';
import { offsetOfSlot } from '../src/ipam/cluster/slots.ts';
import { parseClusterBlock } from '../src/ipam/cluster/config.ts';
import { KubeClient } from '../src/kube/client.ts';
import { loadCredentials } from '../src/kube/credentials.ts';
import { silentLog } from '../src/runtime/log.ts';
import { Metrics } from '../src/runtime/metrics.ts';
import { progress } from './report.ts';
import { upTo } from './statistics.ts';

const AT_ONCE = 16;

export interface SimulatedNodes extends Disposable {
  readonly count: number;
  /** Claims an address from this node, counted from 0. */
  claim(node: number): Promise<bigint>;
  requests(): Promise<number>;
}

export async function simulateNodes(cluster: Cluster, count: number, range: string): Promise<SimulatedNodes> {
  const kube = new KubeClient(await loadCredentials(cluster.kubeconfig));
  const [pool] = parseClusterBlock({ type: 'whereabouts', range }).pools;
  const allocators = upTo(count).map(
    (at) =>
      new Allocator(new ClaimStore(kube), { name: `sim-${at - 1}`, offset: () => offsetOfSlot(at - 1) }),
  );
  const metrics = new Metrics(silentLog);
  kube.expose(metrics);
  let serial = 0;
  return {
    count,
    async claim(node) {
      const allocator = allocators[node];
      if (!pool || !allocator) throw new Error(`there is no node ${node}`);
      const holder = { node: `sim-${node}`, id: `sandbox-${serial++}`, interface: 'net1' };
      return (await allocator.allocate(pool, { holder, network: 'bench/pool' })).value;
    },
    async requests() {
      const series = (await metrics.render()).matchAll(/^patchbay_api_requests_total\S* (\d+)$/gm);
      return [...series].reduce((sum, [, count]) => sum + Number(count), 0);
    },
    [Symbol.dispose]: () => kube.close(),
  };
}

/** `even` goes round the nodes, as a scheduler that spreads does. `random` picks any node each time. */
export type Placement = 'even' | 'random';

/** Makes this many claims, several at a time, and gives their addresses. */
export async function fill(nodes: SimulatedNodes, claims: number, placement: Placement): Promise<bigint[]> {
  const addresses: bigint[] = [];
  let next = 0;
  const work = async (): Promise<void> => {
    while (next < claims) {
      const turn = next++;
      if (turn % 100 === 0) progress(`claim ${turn} of ${claims}`);
      addresses.push(
        await nodes.claim(
          placement === 'even' ? turn % nodes.count : Math.floor(Math.random() * nodes.count),
        ),
      );
    }
  };
  await Promise.all(upTo(AT_ONCE).map(work));
  return addresses;
}
