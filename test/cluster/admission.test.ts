// The install's webhooks, and the policy that confines each agent to its node.
import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from 'vitest';
import { pki } from '../../lab/cluster/pki.ts';
import { NETWORK_STATUS, NETWORKS } from '../../lab/cluster/pod.ts';
import { useCluster } from '../../lab/fixture.ts';
import { until } from '../../lab/process.ts';
import { ADDRESS_CLAIMS } from '../../src/ipam/cluster/address-claim.ts';
import { KubeClient } from '../../src/kube/client.ts';
import { LEASES, NODES, PODS, SECRETS } from '../../src/kube/core.ts';
import { loadCredentials } from '../../src/kube/credentials.ts';
import { PATCHBAY_NODES } from '../../src/kinds/patchbay-node.ts';
import { messageOf } from '../../src/model/fault.ts';
import { extendWebhookTimeouts, macvlan, pool, readiness } from './steps.ts';

const cluster = useCluster();
const { api } = cluster;
const ns = cluster.namespace();
let own, foreign;

const apply = (object, ...flags) =>
  cluster.attemptKubectl(['apply', '-n', ns.name, '-f', '-', ...flags], JSON.stringify(object));
const nad = (name, config) => ({
  apiVersion: 'k8s.cni.cncf.io/v1',
  kind: 'NetworkAttachmentDefinition',
  metadata: { name },
  spec: { config: JSON.stringify(config) },
});
const annotate = (text, key = NETWORKS) =>
  cluster.attemptKubectl(['annotate', '-n', ns.name, 'pod', own.name, '--overwrite', `${key}=${text}`]);

beforeAll(() => extendWebhookTimeouts(cluster));
beforeAll(async () => {
  await ns.create({ admission: true });
  await until(
    'admission',
    async () => (await apply(nad('probe', { type: 'patchbay' }), '--dry-run=server')).code !== 0,
  );
  await ns.nad('blue', macvlan(pool('198.18.201.0/24')));
  [own, foreign] = await Promise.all(
    ['w1', 'w2'].map((node) => ns.startPod(node, { node, networks: 'blue' })),
  );
  for (const pod of [own, foreign])
    await until('its status', async () => (await readiness(pod)).startsWith('True'));
  return () => ns.delete();
});

describe('when it is written', () => {
  test('a broken network is refused by its field', async () => {
    const { code, stderr } = await apply(nad('broken', macvlan(pool('10.0.0.0/33'))));
    expect(code).toBe(1);
    expect(stderr).toContain('InvalidNetwork: spec.config: ipam.range: "10.0.0.0/33" is not a range');
  });

  test('likely mistakes draw warnings, and the network is stored', async () => {
    const { code, stderr } = await apply(
      nad('doubtful', macvlan({ type: 'host-local', subnet: '10.0.0.0/24' }, { bridge: 'a', mut: 1400 })),
    );
    expect(code).toBe(0);
    expect(stderr.match(/^Warning: .{20}/gm)).toEqual([
      'Warning: host-local counts on',
      'Warning: bridge: this key has',
      'Warning: mut: this key has no',
    ]);
  });

  test('a broken annotation is refused with its position, on a Pod and in a template', async () => {
    expect((await annotate('[{"name" "blue"}]')).stderr).toMatch(
      /denied.*not valid JSON: .* line 1, column 10/,
    );
    const template = {
      metadata: { labels: { app: 'a' }, annotations: { [NETWORKS]: 'blue@eth0' } },
      spec: { containers: [{ name: 'a', image: 'a' }] },
    };
    const spec = { selector: { matchLabels: { app: 'a' } }, template };
    const { stderr } = await apply({
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      metadata: { name: 'a' },
      spec,
    });
    expect(stderr).toMatch(/denied.*entry 1: the interface "eth0"/);
  });

  test('a misspelt annotation, and one beside the template, draw a warning as they are written', async () => {
    const misspelt = NETWORKS.slice(0, -1);
    expect((await annotate('blue', misspelt)).stderr).toContain(`did you mean ${NETWORKS}?`);
    await own.annotate(misspelt, null);
    const template = {
      metadata: { labels: { app: 'b' }, annotations: { [NETWORKS]: 'blue' } },
      spec: { containers: [{ name: 'main', image: 'none' }] },
    };
    const spec = { replicas: 0, selector: { matchLabels: { app: 'b' } }, template };
    await apply({ apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name: 'b' }, spec });
    const { stderr } = await cluster.attemptKubectl([
      'annotate',
      '-n',
      ns.name,
      'deploy/b',
      `${NETWORKS}=blue,red`,
    ]);
    expect(stderr).toContain('Pods do not get this annotation');
  });

  test('a plain edit is left to the agent, and one that only looks plain is refused', async () => {
    for (const text of ['blue,absent@hot', '[{"name":"blue"},{"name": "absent", "interface": "hot"}]'])
      expect(await annotate(text)).toMatchObject({ code: 0, stderr: '' });
    await expect.poll(() => readiness(own)).toMatch(/^False NetworkNotFound/);
    const twice = '[{"name":"a","interface":"x"},{"name":"b","interface": "x"}]';
    for (const text of ['a@x,b@x', twice, 'a@lo', '[{"name":"a","interface":"all"}]', 'a'.repeat(254)])
      await expect(own.setNetworks(text)).rejects.toThrow('denied the request');
    await own.setNetworks('blue');
  });

  test('a missing network is a warning, and later writes to the Pod are not reviewed', async () => {
    expect(await annotate(`blue,${ns.name}/absent`)).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('there is no NetworkAttachmentDefinition'),
    });
    expect(await annotate('x', 'example.com/other')).toMatchObject({ code: 0, stderr: '' });
    await own.setNetworks('blue');
  });
});

describe("w1's agent, with its own token", () => {
  let token;
  beforeAll(async () => {
    const labelSelector = 'app.kubernetes.io/name=patchbay-agent';
    const [agent] = await api.list('Pod', { labelSelector, fieldSelector: 'spec.nodeName=w1' });
    const bound = ['--bound-object-kind=Pod', `--bound-object-name=${agent.metadata.name}`];
    token = (
      await cluster.kubectl('create', 'token', '-n', 'patchbay-system', 'patchbay-agent', ...bound)
    ).trim();
  });

  /** Why the write is refused, or nothing. */
  async function refusalOf(write, bearer = token) {
    const kube = new KubeClient({
      ...(await loadCredentials(cluster.kubeconfig)),
      secrets: () => ({ ca: readFileSync(pki('ca.crt'), 'utf8'), authorization: `Bearer ${bearer}` }),
    });
    return write(kube)
      .then(() => '', messageOf)
      .finally(() => kube.close());
  }
  const patch = (resource, ref, body, options) =>
    refusalOf((kube) => kube.patch(resource, ref, body, { dryRun: true, ...options }));
  const patchStatus = (pod, body) => patch(PODS, pod, body, { subresource: 'status' });
  const claimOf = async ({ uid }) =>
    (await api.list('AddressClaim')).find(({ spec }) => spec.holders[0]?.podUid === uid);

  test("writes its own PatchbayNode, and not another node's", async () => {
    const body = { status: { owedTeardowns: [] } };
    expect(await patch(PATCHBAY_NODES, { name: 'w1' }, body)).toBe('');
    expect(await patch(PATCHBAY_NODES, { name: 'w2' }, body)).toContain("only its own node's PatchbayNode");
  });

  test("writes its own Pods' network status, and nothing else of any Pod", async () => {
    const status = { metadata: { annotations: { [NETWORK_STATUS]: '[]' } } };
    expect(await patchStatus(own, status)).toBe('');
    expect(await patchStatus(foreign, status)).toContain("only its own node's Pods");
    const others = [
      { metadata: { labels: { app: 'db' } } },
      { metadata: { annotations: { [NETWORKS]: null } } },
      { status: { podIP: '10.244.2.9', podIPs: [{ ip: '10.244.2.9' }] } },
      { status: { conditions: [{ type: 'Ready', status: 'False' }] } },
    ];
    for (const body of others)
      expect(await patchStatus(own, body)).toContain('only network-status and its own condition');
  });

  test("frees its own claims, and can neither free, take nor join another node's", async () => {
    const [mine, theirs] = await Promise.all([own, foreign].map(claimOf));
    const free = ({ metadata }) => refusalOf((kube) => kube.delete(ADDRESS_CLAIMS, metadata));
    expect(await free(mine)).toBe('');
    expect(await free(theirs)).toContain("only its own node's holders");
    const withHolders = (holders) => patch(ADDRESS_CLAIMS, theirs.metadata, { spec: { holders } });
    expect(await withHolders(mine.spec.holders)).toContain("only its own node's holders");
    expect(await withHolders([...theirs.spec.holders, ...mine.spec.holders])).toContain(
      'only through the IPAMClaim',
    );
  });

  test('makes a claim for its own node alone, and none with a token that names no node', async () => {
    const claim = (nodes, bearer?) => {
      const holders = nodes.map((node) => ({ node, id: 'a', interface: 'net1' }));
      const body = {
        metadata: { name: '203.0.113.9' },
        spec: { address: '203.0.113.9', network: 'a/b', holders },
      };
      return refusalOf((kube) => kube.dryRunCreate(ADDRESS_CLAIMS, body), bearer);
    };
    expect(await claim(['w1'])).toBe('');
    for (const nodes of [['w2'], ['w1', 'w2'], ['']])
      expect(await claim(nodes)).toContain("only its own node's holders");
    const unbound = await cluster.kubectl('create', 'token', '-n', 'patchbay-system', 'patchbay-agent');
    for (const nodes of [['w1'], [''], []])
      expect(await claim(nodes, unbound.trim())).toContain('must be bound to a Pod on a node');
  });

  test("cannot take the controller's Lease, read its certificate or edit a Node", async () => {
    const namespace = 'patchbay-system';
    const lease = { namespace, name: 'patchbay-controller' };
    expect(await patch(LEASES, lease, { spec: { holderIdentity: 'w1' } })).toContain(
      'only the Leases of live updates',
    );
    expect(await refusalOf((kube) => kube.get(SECRETS, { namespace, name: 'patchbay-admission' }))).toContain(
      'may not get secrets',
    );
    expect(await patch(NODES, { name: 'w1' }, { metadata: { labels: { a: 'b' } } })).toContain(
      'may not patch nodes',
    );
  });
});
