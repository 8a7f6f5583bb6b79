import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { loadCredentials } from './credentials.ts';

const KUBECONFIG = `current-context: lab
contexts: [{name: lab, context: {cluster: c, user: u, namespace: net}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443"}}]
users:
  - name: u
    user: {token: secret}
`;

function load(text) {
  const folder = mkdtempSync(join(tmpdir(), 'kubeconfig-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, 'config'), text);
  return loadCredentials(join(folder, 'config'));
}

test('a kubeconfig is read, also as Windows saves it', async () => {
  const { server, namespace, token } = await load(`\uFEFF${KUBECONFIG.replaceAll('\n', '\r\n')}`);
  expect([server.host, namespace, token()]).toEqual(['127.0.0.1:6443', 'net', 'secret']);
});

test.each([
  ['    user: {token', '\tuser: {token', /line 6: Tabs are not allowed as indentation$/],
  ['current-context: lab', 'current-context: prod', 'there is no context "prod" (it has lab)'],
  ['{token: secret}', '{exec: {command: login}}', 'credential plugins are not run'],
])('%j written as %j is refused with the cause, and no secret', async (right, wrong, message) => {
  await expect(load(KUBECONFIG.replace(right, wrong))).rejects.toThrow(message);
});
