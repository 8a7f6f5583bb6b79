import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import * as z from 'zod';
import { Fault, faultAbout } from '../model/fault.ts';
import { parseOrFault } from '../model/schema.ts';
import { quote } from '../model/text.ts';

export interface Credentials {
  readonly server: URL;
  /** Where Patchbay keeps its namespaced objects, such as Leases. */
  readonly namespace: string;
  readonly tls: {
    readonly ca?: Buffer;
    readonly cert?: Buffer;
    readonly key?: Buffer;
    readonly servername?: string;
    readonly rejectUnauthorized?: boolean;
  };
  /** Called for each request, so that a rotated token is used at once. */
  readonly token: () => string | undefined;
}

const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';

const text = z.string().nullish();
const Cluster = z.object({
  server: z.url(),
  'certificate-authority': text,
  'certificate-authority-data': text,
  'tls-server-name': text,
  'insecure-skip-tls-verify': z.boolean().nullish(),
});
const User = z.object({
  token: text,
  tokenFile: text,
  'client-certificate': text,
  'client-certificate-data': text,
  'client-key': text,
  'client-key-data': text,
  exec: z.unknown().optional(),
  'auth-provider': z.unknown().optional(),
});
const Context = z.object({ cluster: z.string(), user: text, namespace: text });
const Kubeconfig = z.object({
  'current-context': text,
  contexts: z.array(z.object({ name: z.string(), context: Context })),
  clusters: z.array(z.object({ name: z.string(), cluster: Cluster })),
  users: z.array(z.object({ name: z.string(), user: User.nullish() })).nullish(),
});

function tokenIn(file: string): () => string {
  return () => readFileSync(file, 'utf8').trim();
}

function named<T extends { name: string }>(entries: readonly T[], kind: string, name: string): T {
  const entry = entries.find((candidate) => candidate.name === name);
  if (entry) return entry;
  const known = entries.map((candidate) => candidate.name).join(', ') || 'none';
  throw new Fault('InvalidKubeconfig', `there is no ${kind} ${quote(name)} (it has ${known})`);
}

function fromKubeconfig(document: unknown, folder: string): Credentials {
  const config = parseOrFault(Kubeconfig, document, 'InvalidKubeconfig');
  const only = config.contexts.length === 1 ? config.contexts[0]?.name : undefined;
  const { context } = named(config.contexts, 'context', config['current-context'] || only || '');
  const { cluster } = named(config.clusters, 'cluster', context.cluster);
  const user = (context.user ? named(config.users ?? [], 'user', context.user).user : undefined) ?? {};
  if (user.exec || user['auth-provider']) {
    throw new Fault(
      'InvalidKubeconfig',
      'credential plugins are not run; use a token or a client certificate',
    );
  }
  const pem = (data?: string | null, file?: string | null): Buffer | undefined => {
    if (data) return Buffer.from(data, 'base64');
    return file ? readFileSync(resolve(folder, file)) : undefined;
  };
  return {
    server: new URL(cluster.server),
    namespace: context.namespace || 'kube-system',
    tls: {
      ca: pem(cluster['certificate-authority-data'], cluster['certificate-authority']),
      cert: pem(user['client-certificate-data'], user['client-certificate']),
      key: pem(user['client-key-data'], user['client-key']),
      ...(cluster['tls-server-name'] ? { servername: cluster['tls-server-name'] } : {}),
      rejectUnauthorized: !cluster['insecure-skip-tls-verify'],
    },
    token: user.tokenFile ? tokenIn(resolve(folder, user.tokenFile)) : () => user.token ?? undefined,
  };
}

function fromServiceAccount(env: NodeJS.ProcessEnv): Credentials {
  const host = env['KUBERNETES_SERVICE_HOST'];
  if (!host) throw new Fault('InvalidKubeconfig', 'this is not a Pod; pass --kubeconfig FILE');
  const authority = `${host.includes(':') ? `[${host}]` : host}:${env['KUBERNETES_SERVICE_PORT'] ?? 443}`;
  return {
    server: new URL(`https://${authority}`),
    namespace: readFileSync(`${SERVICE_ACCOUNT}/namespace`, 'utf8').trim(),
    tls: { ca: readFileSync(`${SERVICE_ACCOUNT}/ca.crt`) },
    token: tokenIn(`${SERVICE_ACCOUNT}/token`),
  };
}

/** From a kubeconfig file's current context or, with no file, from the Pod's ServiceAccount. */
export async function loadCredentials(file: string | undefined, env = process.env): Promise<Credentials> {
  if (file === undefined) return fromServiceAccount(env);
  const { default: YAML } = await import('yaml');
  try {
    // Pretty errors quote the line, which may hold a key.
    const lineCounter = new YAML.LineCounter();
    const document = YAML.parseDocument(readFileSync(file, 'utf8'), { prettyErrors: false, lineCounter });
    const [broken] = document.errors;
    if (broken)
      throw new Fault(
        'InvalidKubeconfig',
        `line ${lineCounter.linePos(broken.pos[0]).line}: ${broken.message}`,
      );
    return fromKubeconfig(document.toJS(), dirname(file));
  } catch (error) {
    throw faultAbout(`kubeconfig ${file}`, error);
  }
}
