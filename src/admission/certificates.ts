// Self-signed serving certificates. The API server is told to trust all that are listed, so they can overlap.
import { KeyObject, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as z from 'zod';
import { same } from '../model/equality.ts';
import type { KubeClient } from '../kube/client.ts';
import { SECRETS } from '../kube/core.ts';
import type { Ref } from '../kube/resource.ts';
import { wallClockMs } from '../runtime/clock.ts';

const Certificate = z.object({ host: z.string(), issuedAt: z.number(), cert: z.string(), key: z.string() });
export type Certificate = Readonly<z.infer<typeof Certificate>>;

const DAY_MS = 86_400_000;
const LIFETIME_MS = 365 * DAY_MS;
const RENEW_AFTER_MS = 240 * DAY_MS;
/** Far longer than it takes every replica and the API server to learn of a new certificate. */
const TRUSTED_AFTER_MS = 3_600_000;
const SECRET_KEY = 'certificates.json';

async function issue(host: string, now: number): Promise<Certificate> {
  const x509 = await import('./x509.ts');
  const algorithm = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
  const keys = await webcrypto.subtle.generateKey(algorithm, true, ['sign', 'verify']);
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: `CN=patchbay-admission-${now}`,
    notBefore: new Date(now - DAY_MS),
    notAfter: new Date(now + LIFETIME_MS),
    signingAlgorithm: algorithm,
    keys,
    extensions: [
      new x509.SubjectAlternativeNameExtension([{ type: isIP(host) ? 'ip' : 'dns', value: host }]),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
    ],
  });
  const key = String(KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }));
  return { host, issuedAt: now, cert: `${certificate.toString('pem')}\n`, key };
}

/** Oldest first: those that are still valid, and a successor once the newest is two thirds through its life. */
export async function renewed(
  held: readonly Certificate[],
  host: string,
  now: number,
): Promise<Certificate[]> {
  const valid = held.filter((one) => one.host === host && now < one.issuedAt + LIFETIME_MS);
  const isFresh = valid.some(({ issuedAt }) => now < issuedAt + RENEW_AFTER_MS);
  return isFresh ? valid : [...valid, await issue(host, now)];
}

export function toServe(held: readonly Certificate[], now: number): Certificate | undefined {
  return held.findLast(({ issuedAt }) => now > issuedAt + TRUSTED_AFTER_MS) ?? held[0];
}

/** Gives the current certificates, renewing them when that is due. */
export type CertificateSource = () => Promise<readonly Certificate[]>;

export function certificatesInMemory(host: string): CertificateSource {
  let held: Certificate[] = [];
  return async () => (held = await renewed(held, host, wallClockMs()));
}

function decode(data: string | undefined): Certificate[] {
  try {
    return z.array(Certificate).parse(JSON.parse(Buffer.from(data ?? '', 'base64').toString()));
  } catch {
    return [];
  }
}

/** Shared by the replicas. Of two that renew at once, one fails and reads the other's certificate at its next call. */
export function certificatesInSecret(kube: KubeClient, ref: Ref, host: string): CertificateSource {
  return async () => {
    const secret = await kube.get(SECRETS, ref);
    const held = decode(secret?.data?.[SECRET_KEY]);
    const next = await renewed(held, host, wallClockMs());
    if (same(held, next)) return held;
    const data = { [SECRET_KEY]: Buffer.from(JSON.stringify(next)).toString('base64') };
    await kube.patch(SECRETS, ref, { metadata: { resourceVersion: secret?.metadata.resourceVersion }, data });
    return next;
  };
}
