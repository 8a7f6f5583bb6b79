// The install's webhooks, and the policy that confines each agent to its node.
import { beforeAll, describe, expect, test } from 'vitest';
import { NETWORK_STATUS, NETWORKS } from '../../lab/cluster/pod.ts';
import { useCluster } from '../../lab/fixture.ts';
import { until } from '../../lab/process.ts';
import { macvlan, pool, readiness } from './steps.ts';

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
      nad('doubtful', macvlan({ type: 'host-local', subnet: '10.0.0.0/24' }, { vlan: 5, mut: 1400 })),
    );
    expect(code).toBe(0);
    expect(stderr.match(/^Warning: .{20}/gm)).toEqual([
      'Warning: "vlan" has no effect',
      'Warning: host-local counts on',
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

  test('a missing network is a warning, and later writes to the Pod are not reviewed', async () => {
    expect(await annotate('blue,absent')).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('there is no NetworkAttachmentDefinition'),
    });
    expect(await annotate('x', 'example.com/other')).toMatchObject({ code: 0, stderr: '' });
    await own.setNetworks('blue');
  });
});

describe("w1's agent, with its own token", () => {
  let asAgent;
  beforeAll(async () => {
    const [agent] = await api.list('Pod', {
      labelSelector: 'app.kubernetes.io/name=patchbay-agent',
      fieldSelector: 'spec.nodeName=w1',
    });
    const bound = ['--bound-object-kind=Pod', `--bound-object-name=${agent.metadata.name}`];
    const token = (
      await cluster.kubectl('create', 'token', '-n', 'patchbay-system', 'patchbay-agent', ...bound)
    ).trim();
    const login = [
      '--kubeconfig=/dev/null',
      `--server=${cluster.handle.server}`,
      '--insecure-skip-tls-verify',
      `--token=${token}`,
    ];
    asAgent = async (args, stdin) =>
      (await cluster.attemptKubectl([...login, ...args, '--dry-run=server'], stdin)).stderr;
  });

  const patch = (kind, name, body, ...flags) =>
    asAgent(['patch', kind, name, '--type=merge', '-p', JSON.stringify(body), ...flags]);
  const patchStatus = (pod, body) => patch('pod', pod.name, body, '-n', ns.name, '--subresource=status');
  const claimOf = async ({ uid }) =>
    (await api.list('AddressClaim')).find(({ spec }) => spec.holders[0]?.podUid === uid);

  test("writes its own PatchbayNode, and not another node's", async () => {
    const body = { status: { owedTeardowns: [] } };
    expect(await patch('patchbaynode', 'w1', body)).toBe('');
    expect(await patch('patchbaynode', 'w2', body)).toContain("only its own node's PatchbayNode");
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
    expect(await asAgent(['delete', 'addressclaim', mine.metadata.name])).toBe('');
    expect(await asAgent(['delete', 'addressclaim', theirs.metadata.name])).toContain(
      "only its own node's holders",
    );
    const withHolders = (holders) => patch('addressclaim', theirs.metadata.name, { spec: { holders } });
    expect(await withHolders(mine.spec.holders)).toContain("only its own node's holders");
    expect(await withHolders([...theirs.spec.holders, ...mine.spec.holders])).toContain(
      'only through the IPAMClaim',
    );
  });

  test("cannot take the controller's Lease, read its certificate or edit a Node", async () => {
    expect(
      await patch(
        'lease',
        'patchbay-controller',
        { spec: { holderIdentity: 'w1' } },
        '-n',
        'patchbay-system',
      ),
    ).toContain('only the Leases of live updates');
    expect(await patch('secret', 'patchbay-admission', {}, '-n', 'patchbay-system')).toContain(
      'cannot get resource "secrets"',
    );
    expect(await patch('node', 'w1', { metadata: { labels: { a: 'b' } } })).toContain(
      'cannot patch resource "nodes"',
    );
  });
});
