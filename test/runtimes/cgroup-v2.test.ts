import { expect, test } from 'vitest';
import { testNamespace, useCluster } from '../../lab/fixture.ts';
import { joinGuest } from './guest-node.ts';
import { expectPodLife } from './pod-life.ts';

const cluster = useCluster();

test('Pods start, gain a network and go under cgroup v2', { timeout: 900_000 }, async ({ annotate }) => {
  const ns = await testNamespace(cluster);
  await using node = await joinGuest(cluster);
  const { nodeInfo } = (await cluster.api.get('Node', node.name)).status;
  await annotate(`${nodeInfo.containerRuntimeVersion}, Linux ${nodeInfo.kernelVersion}`);

  // A process has a line here for each v1 hierarchy too.
  const membership = await node.shell.exec(['cat', `/proc/${await node.agent.pid()}/cgroup`]);
  expect(membership).toMatch(/^0::\/kubepods\/\S+\n$/);
  const cgroup = `/sys/fs/cgroup${membership.trim().slice('0::'.length)}`;
  expect(Number(await node.shell.exec(['cat', `${cgroup}/memory.current`]))).toBeGreaterThan(10e6);

  await expectPodLife(cluster, ns, node);
});
