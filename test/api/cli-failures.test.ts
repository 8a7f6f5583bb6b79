// What a script sees when a command fails.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { scratchFolder } from '../../lab/build.ts';
import { useCluster } from '../../lab/fixture.ts';
import { attempt } from '../../lab/process.ts';

const cluster = useCluster();
const scratch = scratchFolder('failures');
const NAMESPACE = 'failures';
const file = (name) => join(scratch.path, name);
const cli = (line) =>
  cluster.patchbay([
    '-n',
    NAMESPACE,
    ...line.split(' ').map((word) => word.replace(/^@/, `${scratch.path}/`)),
  ]);

beforeAll(async () => {
  const { api } = cluster;
  await cluster.namespace(NAMESPACE).create();
  const spec = { nodeName: 'nowhere', containers: [{ name: 'main', image: 'none' }] };
  await api.create({ kind: 'Pod', metadata: { name: 'web', labels: { app: 'web' } }, spec }, NAMESPACE);
  const config = JSON.stringify({ type: 'bridge' });
  await api.create(
    { kind: 'NetworkAttachmentDefinition', metadata: { name: 'blue' }, spec: { config } },
    NAMESPACE,
  );
  writeFileSync(file('broken'), 'clusters: [');
  writeFileSync(
    file('nad.yaml'),
    "{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: a}, spec: {config: '{'}}",
  );
});
afterAll(async () => {
  scratch[Symbol.dispose]();
  await cluster.kubectl('-n', NAMESPACE, 'delete', 'pod/web', 'net-attach-def/blue', '--force');
});

test.for([
  ['nonsense', 'InvalidArgument'],
  ['get nodes --nonsense', 'InvalidArgument'],
  ['attach web', 'InvalidArgument'],
  ['attach -l= blue', 'InvalidArgument'],
  ['get attachments web -l app=other', 'InvalidArgument'],
  ['manifests -f @broken', 'InvalidArgument'],
  ['doctor --bundle @absent/bundle', 'InvalidArgument'],
  ['topology --kubeconfig @broken', 'InvalidKubeconfig'],
  ['export --as nobody', 'ApiRefused'],
  ['migration address w1 --as nobody', 'ApiRefused'],
  ['attach -l a=b=c blue', 'ApiRefused'],
  ['attach web absent', 'NetworkNotFound'],
  ['get networks absent', 'NetworkNotFound'],
  ['get nodes absent', 'NodeNotFound'],
  ['get attachments -n absent', 'NamespaceNotFound'],
  ['explain a/failures/web', 'PodNotFound'],
  ['detach -l app=other blue', 'PodNotFound'],
  ['detach deploy/web blue', 'WorkloadNotFound'],
  ['detach web blue', 'InterfaceNotFound'],
  ['detach -l app=web blue', 'InterfaceNotFound'],
  ['release 192.0.2.99', 'ClaimNotFound'],
  ['validate -f @nad.yaml', 'CheckFailed'],
  ['doctor', 'CheckFailed'],
  ['attach web blue -i data --timeout 0s', 'NoAgent'],
  ['explain web', 'NoAgent'],
])('"%s -o json" prints one object with the reason %s', async ([line, reason]) => {
  const { code, stdout } = await cli(`${line} -o=json`);
  expect({ code, ...JSON.parse(stdout) }).toMatchObject({
    code: 1,
    reason,
    message: expect.stringMatching(/\w/),
  });
});

test('--ignore-not-found forgives what is absent, and nothing else', async () => {
  for (const line of ['web red', 'absent red', 'sts/absent red', '-l app=other red'])
    expect((await cli(`detach ${line} --ignore-not-found`)).code, line).toBe(0);
  expect((await cli('detach web red --ignore-not-found --as nobody')).code).toBe(1);
});

test('a result that cannot be written is a failure, and help is none', async () => {
  const full = await attempt(['sh', '-c', '"$@" manifests >/dev/full', 'sh', ...cluster.command]);
  expect(full).toMatchObject({ code: 1, stderr: expect.stringContaining('ENOSPC') });
  expect(await cli('attach --help -o json')).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^Usage/),
  });
});

test('doctor says so where no webhook refuses a broken network', async () => {
  expect((await cluster.patchbay(['doctor'])).stdout).toMatch(
    /^warning +Admission +a broken network is admitted/m,
  );
});
