import { afterAll, expect, test } from 'vitest';
import { useCluster, useNamespace } from '../../lab/fixture.ts';
import { until } from '../../lab/process.ts';
import { claimsOf, macvlan, pool } from './steps.ts';

const cluster = useCluster();
const ns = useNamespace(cluster);
const OWN_CONFIG = '/etc/cni/net.d/00-0-patchbay.conflist';

afterAll(async () => {
  await cluster.applyManifests();
  await cluster.restore();
  await cluster.agentsReady();
  const path = async () =>
    (await cluster.api.get('ValidatingWebhookConfiguration', 'patchbay-admission')).webhooks[0].clientConfig
      .service.path;
  await until('the webhooks', path);
});

test('uninstall hands every node back, under a DaemonSet or a plain process, and running Pods keep what they have', async () => {
  await ns.nad('blue', macvlan(pool('198.18.231.0/24')));
  const [pod] = await Promise.all([
    ns.startPod('before', { networks: 'blue' }),
    cluster.worker('w3').agent.runAsProcess(),
  ]);
  await until(
    'the process to publish',
    async () => !(await cluster.api.get('PatchbayNode', 'w3')).status.agent.pod,
  );
  const [addresses, claims] = [await pod.addresses('net1'), await claimsOf(cluster, pod)];

  const { code, stdout } = await cluster.patchbay(['uninstall', '-o', 'json']);
  expect({ code, ...JSON.parse(stdout) }).toMatchObject({ code: 0, handedBack: ['w1', 'w2', 'w3'] });
  expect(cluster.workers.filter((worker) => worker.exists(OWN_CONFIG)).map(({ name }) => name)).toEqual([]);
  expect([await pod.addresses('net1'), await claimsOf(cluster, pod)]).toEqual([addresses, claims]);
  expect(claims).toHaveLength(1);
});
