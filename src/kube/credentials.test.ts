import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { fromServiceAccount, loadCredentials } from './credentials.ts';

const KUBECONFIG = `current-context: lab
contexts: [{name: lab, context: {cluster: c, user: u, namespace: net}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443"}}]
users:
  - name: u
    user: {token: secret}
`;

function folderWith(files, folder?) {
  if (!folder) onTestFinished(() => rmSync(folder, { recursive: true }));
  folder ??= mkdtempSync(join(tmpdir(), 'kubeconfig-'));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return folder;
}

const load = (config) => loadCredentials(join(folderWith({ config }), 'config'));

test("a ServiceAccount's CA and token are followed, and outlast a moment in which a file is empty or gone", () => {
  const folder = folderWith({ namespace: 'net', 'ca.crt': 'old', token: 'one' });
  let time = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => (time += 10_000));
  onTestFinished(() => clock.mockRestore());
  const { secrets } = fromServiceAccount({ KUBERNETES_SERVICE_HOST: '::1' }, folder);
  expect(secrets()).toEqual({ ca: 'old', authorization: 'Bearer one' });
  folderWith({ 'ca.crt': 'new', token: 'two\n' }, folder);
  const rotated = { ca: 'new', authorization: 'Bearer two' };
  expect(secrets()).toEqual(rotated);
  folderWith({ 'ca.crt': '' }, folder);
  expect(secrets()).toEqual(rotated);
  rmSync(join(folder, 'ca.crt'));
  expect(secrets()).toEqual(rotated);
});

test("a ServiceAccount's token is read again as soon as the server has rejected it", () => {
  const folder = folderWith({ namespace: 'net', 'ca.crt': 'ca', token: 'one' });
  const { secrets, onRejected } = fromServiceAccount({ KUBERNETES_SERVICE_HOST: '::1' }, folder);
  expect(secrets().authorization).toBe('Bearer one');
  folderWith({ token: 'two' }, folder);
  onRejected();
  expect(secrets().authorization).toBe('Bearer two');
});

test("an edited kubeconfig's token is used, but never one that is meant for another server", async () => {
  const folder = folderWith({ config: KUBECONFIG });
  const { secrets } = await loadCredentials(join(folder, 'config'));
  folderWith({ config: KUBECONFIG.replace('secret', 'rotated') }, folder);
  expect(secrets().authorization).toBe('Bearer rotated');
  folderWith({ config: KUBECONFIG.replace('secret', 'foreign').replace('6443', '7443') }, folder);
  expect(secrets().authorization).toBe('Bearer rotated');
});

test('a kubeconfig is read, also as Windows saves it', async () => {
  const { server, namespace, secrets } = await load(`\uFEFF${KUBECONFIG.replaceAll('\n', '\r\n')}`);
  expect([server.host, namespace, secrets().authorization]).toEqual([
    '127.0.0.1:6443',
    'net',
    'Bearer secret',
  ]);
});

test.each([
  ['    user: {token', '\tuser: {token', /line 6: Tabs are not allowed as indentation$/],
  ['current-context: lab', 'current-context: prod', 'has no context "prod" (it has lab)'],
  ['{token: secret}', '{exec: {command: login}}', 'credential plugins are not run'],
  ['users:\n', 'users:\n  - {name: u, user: {token: other}}\n', /users has the name "u" twice; keep one$/],
  ['clusters: [', 'clusters: [{name: c}, ', 'clusters has the name "c" twice'],
  ['contexts: [', 'contexts: [{name: old}, {name: old}, ', 'contexts has the name "old" twice'],
])('%j written as %j is refused with the cause, and no secret', async (right, wrong, message) => {
  await expect(load(KUBECONFIG.replace(right, wrong))).rejects.toThrow(message);
});
