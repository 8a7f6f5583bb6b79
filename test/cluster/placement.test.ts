import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { offerDevices } from '../../lab/device-plugin.ts';
import { useCluster } from '../../lab/fixture.ts';
import { extendWebhookTimeouts, killService, placementOf, untilKubeletsWatchNodes } from './steps.ts';

const cluster = useCluster();
const PLACED = { 'patchbay.dev/placement': 'true' };
const on = (operator, node) => ({
  matchExpressions: [{ key: 'kubernetes.io/hostname', operator, values: [node] }],
});
const scheduled = (networks, nodeAffinity = {}) => ({
  networks,
  spec: { nodeName: undefined, affinity: { nodeAffinity } },
});
const nodeOf = async (pod) => (await pod.object()).spec.nodeName;

beforeAll(() => untilKubeletsWatchNodes(cluster));

async function addParent(name) {
  const worker = cluster.worker(name);
  await worker.sh('ip link add rare0 type veth peer name rare1; ip link set rare0 up; ip link set rare1 up');
  onTestFinished(() => worker.ip('link', 'del', 'rare0'));
}

test('the scheduler puts a Pod only where its network is, and within its own affinity', async () => {
  onTestFinished(await extendWebhookTimeouts(cluster));
  await using ns = await cluster.namespace().create({ admission: true });
  const labelSelector = `network.patchbay.dev/${ns.name}_rare`;
  const labelled = async () =>
    (await cluster.api.list('Node', { labelSelector })).map(({ metadata }) => metadata.name);
  await addParent('w2');
  await ns.nad('rare', { type: 'macvlan', master: 'rare0' }, PLACED);
  const prefersW1 = {
    preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference: on('In', 'w1') }],
  };
  const avoidsW2 = {
    requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [on('NotIn', 'w2')] },
  };
  const picky = await ns.createPod('picky', scheduled('rare', avoidsW2));
  const easy = await ns.startPod('easy', scheduled('rare', prefersW1));
  expect(await nodeOf(easy)).toBe('w2');
  await expect.poll(() => picky.condition('PodScheduled')).toMatchObject({ reason: 'Unschedulable' });

  await addParent('w3');
  await picky.running();
  expect(await nodeOf(picky)).toBe('w3');

  // A kubelet that restarts would fail a Pod whose label is gone.
  const w2 = cluster.worker('w2');
  const label = async () => (await cluster.api.get('Node', 'w2')).metadata.labels[labelSelector];
  await w2.ip('link', 'set', 'rare0', 'down');
  await expect.poll(label).toMatch(/^lost-/);
  await expect.poll(() => placementOf(cluster, ns, 'rare')).toContain('"lost-');
  const required = { nodeSelectorTerms: [on('In', 'w2')] };
  const onlyW2 = { requiredDuringSchedulingIgnoredDuringExecution: required };
  const late = await ns.createPod('late', scheduled('rare', onlyW2));
  await expect.poll(() => late.condition('PodScheduled')).toMatchObject({ reason: 'Unschedulable' });
  killService(w2, 'kubelet');
  // The new kubelet admits the Pods that it has before any other.
  await ns.startPod('after', { node: 'w2' });
  expect((await easy.object()).status.phase).toBe('Running');
  await w2.ip('link', 'set', 'rare0', 'up');
  await late.running();

  await picky.delete();
  await cluster.api.delete('NetworkAttachmentDefinition', `${ns.name}/rare`);
  await expect.poll(labelled).toEqual(['w2']);
});

test("a Pod gets its network's device with no request of its own", async () => {
  onTestFinished(await extendWebhookTimeouts(cluster));
  await using ns = await cluster.namespace().create({ admission: true });
  const resource = 'example.com/placed';
  await using _plugin = await offerDevices(cluster, cluster.worker('w3'), {
    resource,
    devices: { one: undefined },
  });
  await ns.nad(
    'card',
    { type: 'macvlan', master: 'sec0' },
    { ...PLACED, 'k8s.v1.cni.cncf.io/resourceName': resource },
  );
  const pod = await ns.startPod('user', scheduled('card'));
  expect((await pod.object()).spec).toMatchObject({
    nodeName: 'w3',
    containers: [{ resources: { limits: { [resource]: '1' } } }],
  });
  expect(await pod.linkNames()).toContain('net1');
});

test('with the controller down, a Pod is created as it was written, and gets its network', async () => {
  await using ns = await cluster.namespace().create({ admission: true });
  await ns.nad('blue', { type: 'macvlan', master: 'sec0' }, PLACED);
  const deployment = 'patchbay-system/patchbay-controller';
  const scale = (replicas) => cluster.api.patch('Deployment', deployment, { spec: { replicas } });
  const { replicas } = (await cluster.api.get('Deployment', deployment)).spec;
  const controllers = () =>
    cluster.api.list('Pod', { labelSelector: 'app.kubernetes.io/name=patchbay-controller' });
  onTestFinished(async () => {
    await scale(replicas);
    await expect.poll(controllers).toHaveLength(replicas);
  });
  await scale(0);
  await expect.poll(controllers).toEqual([]);
  const pod = await ns.startPod('alone', { node: null, networks: 'blue' });
  expect((await pod.object()).spec.affinity).toBeUndefined();
  expect(await pod.linkNames()).toContain('net1');
});
