// Reads a metrics port as Prometheus does: over TLS, with the token of an account that may get /metrics.
import { realpathSync } from 'node:fs';
import type { Api } from './cluster/api.ts';
import { type Shell, trustJson } from './cluster/shell.ts';

const READER = 'lab-metrics-reader';

export async function tokenOf(api: Api, namespace: string, account: string): Promise<string> {
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${account}/token`;
  const reply = await api.request('POST', path, { spec: { expirationSeconds: 86_400 } });
  return trustJson<{ status: { token: string } }>(reply).status.token;
}

/** With a role of its own, since a lab may have only the CRDs. */
async function readerToken(api: Api): Promise<string> {
  const metadata = { name: READER };
  await api.apply({ kind: 'ServiceAccount', metadata });
  await api.apply({
    kind: 'ClusterRole',
    metadata,
    rules: [{ nonResourceURLs: ['/metrics'], verbs: ['get'] }],
  });
  await api.apply({
    kind: 'ClusterRoleBinding',
    metadata,
    roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: READER },
    subjects: [{ kind: 'ServiceAccount', name: READER, namespace: 'default' }],
  });
  return tokenOf(api, 'default', READER);
}

/** A new token would cost the process two reviews, which the benchmarks would count. */
const tokens = new WeakMap<Api, Promise<string>>();

const CLIENT = `
const { port, token, ca, servername } = JSON.parse(fs.readFileSync(0, 'utf8'));
const options = { host: '127.0.0.1', port, path: '/metrics', ca, servername, rejectUnauthorized: Boolean(ca) };
https.get({ ...options, headers: { authorization: 'Bearer ' + token } }, (response) => {
  process.exitCode = response.statusCode === 200 ? 0 : 1;
  response.pipe(process.exitCode ? process.stderr : process.stdout);
});`;

interface Credentials {
  readonly token?: string;
  /** Without it, any certificate is accepted. */
  readonly ca?: string;
  readonly servername?: string;
}

/** What the port on the shell's loopback serves. Throws unless it answers 200. */
export async function scrape(api: Api, shell: Shell, port: number, given: Credentials = {}): Promise<string> {
  if (!given.token && !tokens.has(api)) tokens.set(api, readerToken(api));
  const token = given.token ?? (await tokens.get(api));
  return shell.exec([realpathSync(process.execPath), '-e', CLIENT], {
    stdin: JSON.stringify({ port, ...given, token }),
  });
}
