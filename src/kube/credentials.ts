import { Fault } from '../model/fault.ts';
import { type Credentials, readSecret, rereading, type Secrets } from './endpoint.ts';

export type { Credentials };

const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';
/** The kubelet replaces a token minutes before it expires. */
const REUSE_MS = 10_000;

export function fromServiceAccount(env = process.env, folder = SERVICE_ACCOUNT): Credentials {
  const host = env['KUBERNETES_SERVICE_HOST'];
  if (!host) throw new Fault('InvalidKubeconfig', 'this is not a Pod; pass --kubeconfig FILE');
  const authority = `${host.includes(':') ? `[${host}]` : host}:${env['KUBERNETES_SERVICE_PORT'] ?? 443}`;
  const read = rereading(() => ({
    ca: readSecret(`${folder}/ca.crt`),
    authorization: `Bearer ${readSecret(`${folder}/token`)}`,
  }));
  let last: { readonly secrets: Secrets; readonly until: number } | undefined;
  return {
    server: new URL(`https://${authority}`),
    namespace: readSecret(`${folder}/namespace`),
    secrets() {
      const now = performance.now();
      if (!last || now >= last.until) last = { secrets: read(), until: now + REUSE_MS };
      return last.secrets;
    },
    onRejected: () => (last = undefined),
  };
}

/** For the agent and the controller: from a kubeconfig's current context or, with no file, the Pod's ServiceAccount. */
export async function loadCredentials(file: string | undefined): Promise<Credentials> {
  if (file === undefined) return fromServiceAccount();
  const { followKubeconfig } = await import('./kubeconfig-credentials.ts');
  return followKubeconfig(file);
}
