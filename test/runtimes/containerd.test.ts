import { expect, test } from 'vitest';
import { testNamespace, useCluster } from '../../lab/fixture.ts';
import { expectPodLife } from './pod-life.ts';

const cluster = useCluster();

test('Pods start, gain a network and go on a containerd of 1.7 or later', async ({ annotate }) => {
  const worker = cluster.worker('w1');
  const { nodeInfo } = (await cluster.api.get('Node', worker.name)).status;
  expect(nodeInfo.containerRuntimeVersion).toMatch(/^containerd:\/\/(1\.7|2)\./);
  await annotate(`${nodeInfo.containerRuntimeVersion}, kubelet ${nodeInfo.kubeletVersion}`);

  await expectPodLife(cluster, await testNamespace(cluster), {
    name: worker.name,
    shell: worker,
    parent: 'sec0',
    agent: worker.agent,
    networkOf: async (pod) => pod,
  });
});
