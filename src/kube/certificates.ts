// Self-signed serving certificates. Clients are told to trust all that are listed, so they can overlap.
import * as z from 'zod';
import { same } from '../model/equality.ts';
import { wallClockMs } from '../runtime/clock.ts';
import { selfSigned } from '../runtime/self-signed.ts';
import type { KubeClient } from './client.ts';
import { type Secret, SECRETS } from './core.ts';
import type { Ref } from './resource.ts';

const Certificate = z.object({ host: z.string(), issuedAt: z.number(), cert: z.string(), key: z.string() });
export type Certificate = Readonly<z.infer<typeof Certificate>>;

const DAY_MS = 86_400_000;
const LIFETIME_MS = 365 * DAY_MS;
const RENEW_AFTER_MS = 240 * DAY_MS;
/** Far longer than it takes every server and client to learn of a new certificate. */
const TRUSTED_AFTER_MS = 3_600_000;
const SECRET_KEY = 'certificates.json';
/** All of the certificates without their keys, for a client such as Prometheus. */
const BUNDLE_KEY = 'ca.crt';

function issue(host: string, now: number): Certificate {
  const validity = { notBefore: new Date(now - DAY_MS), notAfter: new Date(now + LIFETIME_MS) };
  return { host, issuedAt: now, ...selfSigned({ commonName: `patchbay-${now}`, host, ...validity }) };
}

export const isValid = ({ issuedAt }: Certificate, now: number): boolean => now < issuedAt + LIFETIME_MS;

/** Oldest first: those that are still valid, and a successor once the newest is two thirds through its life. */
export function renewed(held: readonly Certificate[], host: string, now: number): Certificate[] {
  const valid = held.filter((one) => one.host === host && isValid(one, now));
  const isFresh = valid.some(({ issuedAt }) => now < issuedAt + RENEW_AFTER_MS);
  return isFresh ? valid : [...valid, issue(host, now)];
}

export function toServe(held: readonly Certificate[], now: number): Certificate | undefined {
  return held.findLast(({ issuedAt }) => now > issuedAt + TRUSTED_AFTER_MS) ?? held[0];
}

/** In base64. */
export function bundleOf(held: readonly Certificate[]): string {
  return btoa(held.map(({ cert }) => cert).join(''));
}

/** Gives the current certificates, renewing them when that is due. */
export type CertificateSource = () => Promise<readonly Certificate[]>;

export function certificatesInMemory(host: string): CertificateSource {
  let held: Certificate[] = [];
  return async () => (held = renewed(held, host, wallClockMs()));
}

export function certificatesOf(secret: Secret | undefined): Certificate[] {
  try {
    return z.array(Certificate).parse(JSON.parse(atob(secret?.data?.[SECRET_KEY] ?? '')));
  } catch {
    return [];
  }
}

/** Shared by the replicas. Of two that renew at once, one fails and reads the other's certificate at its next call. */
export function certificatesInSecret(kube: KubeClient, ref: Ref, host: string): CertificateSource {
  return async () => {
    const secret = await kube.get(SECRETS, ref);
    const held = certificatesOf(secret);
    const next = renewed(held, host, wallClockMs());
    if (same(held, next) && secret?.data?.[BUNDLE_KEY] === bundleOf(held)) return held;
    const data = { [SECRET_KEY]: btoa(JSON.stringify(next)), [BUNDLE_KEY]: bundleOf(next) };
    await kube.patch(SECRETS, ref, { metadata: { resourceVersion: secret?.metadata.resourceVersion }, data });
    return next;
  };
}
