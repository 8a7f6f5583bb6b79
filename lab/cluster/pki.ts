import { generateKeyPairSync } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { run } from '../process.ts';
import { addressOf, API_ADDRESS, API_PORT, state } from './layout.ts';

export const pki = (file: string) => state('pki', file);

function certificate(name: string, subject: string, flags: string[]): Promise<string> {
  const key = [
    '-newkey',
    'ec',
    '-pkeyopt',
    'ec_paramgen_curve:P-256',
    '-nodes',
    '-keyout',
    pki(`${name}.key`),
  ];
  return run([
    'openssl',
    'req',
    '-x509',
    '-days',
    '365',
    '-subj',
    subject,
    ...key,
    '-out',
    pki(`${name}.crt`),
    ...flags,
  ]);
}

/** A kubeconfig that needs no other file. */
export function kubeconfigOf(user: string, server = `https://${API_ADDRESS}:${API_PORT}`): string {
  const data = (file: string) => readFileSync(pki(file), 'base64');
  const credentials = {
    'client-certificate-data': data(`${user}.crt`),
    'client-key-data': data(`${user}.key`),
  };
  return JSON.stringify({
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'lab',
    contexts: [{ name: 'lab', context: { cluster: 'lab', user } }],
    clusters: [{ name: 'lab', cluster: { server, 'certificate-authority-data': data('ca.crt') } }],
    users: [{ name: user, user: credentials }],
  });
}

async function issue(name: string, subject: string, names?: string): Promise<void> {
  const extensions = ['basicConstraints=CA:FALSE', 'extendedKeyUsage=serverAuth,clientAuth'];
  if (names) extensions.push(`subjectAltName=${names}`);
  const signer = ['-CA', pki('ca.crt'), '-CAkey', pki('ca.key')];
  await certificate(name, subject, [...signer, ...extensions.flatMap((extension) => ['-addext', extension])]);
  writeFileSync(pki(`${name}.kubeconfig`), kubeconfigOf(name));
}

/** A new authority, and a certificate and kubeconfig for every component. */
export async function createPki(workers: readonly string[]): Promise<void> {
  mkdirSync(pki(''));
  await certificate('ca', '/CN=patchbay-lab', []);
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  writeFileSync(pki('service-accounts.key'), privateKey.export({ type: 'sec1', format: 'pem' }));
  await Promise.all([
    issue(
      'apiserver',
      '/CN=apiserver',
      `IP:${API_ADDRESS},IP:10.96.0.1,IP:127.0.0.1,DNS:kubernetes.default.svc`,
    ),
    issue('admin', '/O=system:masters/CN=admin'),
    ...['kube-controller-manager', 'kube-scheduler', 'kube-proxy'].map((name) =>
      issue(name, `/CN=system:${name}`),
    ),
    ...workers.map((name) => issue(name, `/O=system:nodes/CN=system:node:${name}`, `IP:${addressOf(name)}`)),
  ]);
}
