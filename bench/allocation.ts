// How many requests an address costs when many nodes fill one pool.
import type { Cluster } from '../lab/cluster/cluster.ts';
import { figure } from './report.ts';
import { fill, type Placement, simulateNodes } from './simulated-nodes.ts';

const MOST = 1.2;

/** About ten addresses a node, which leaves a node little room of its own. */
const CASES: { count: number; range: string; placement: Placement }[] = [
  { count: 100, range: '10.1.0.0/22', placement: 'even' },
  { count: 100, range: '10.2.0.0/22', placement: 'random' },
  { count: 1000, range: '10.3.0.0/19', placement: 'even' },
  { count: 1000, range: '10.4.0.0/19', placement: 'random' },
];

export async function benchAllocation(cluster: Cluster): Promise<void> {
  for (const { count, range, placement } of CASES) {
    using nodes = await simulateNodes(cluster, count, range);
    const size = 2 ** (32 - Number(range.split('/')[1])) - 2;
    const most = Math.floor(0.9 * size);
    const addresses = await fill(nodes, most, placement);
    const requests = await nodes.requests();
    const name = `${count} nodes, ${size} addresses, ${placement}`;
    figure(`${name}: to 90% full`, requests / most, 'requests a claim', MOST);
    addresses.push(...(await fill(nodes, size - most, placement)));
    figure(`${name}: the rest`, ((await nodes.requests()) - requests) / (size - most), 'requests a claim');
    if (new Set(addresses).size !== size) throw new Error(`${range} did not fill with distinct addresses`);
  }
}
