import { createPrivateKey, X509Certificate } from 'node:crypto';
import { expect, test } from 'vitest';
import { renewed, toServe } from './certificates.ts';

const HOST = 'patchbay-admission.patchbay-system.svc';
const HOUR = 3_600_000;

test('over three years, the certificate that is served is always valid and was trusted beforehand', () => {
  const start = Date.UTC(2030, 0);
  let held = renewed([], HOST, start);
  const served = new Set();
  for (let now = start; now < start + 3 * 365 * 24 * HOUR; now += 120 * HOUR) {
    const trusted = held;
    held = renewed(held, HOST, now);
    const current = toServe(held, now);
    const certificate = new X509Certificate(current.cert);
    expect(trusted).toContain(current);
    expect(Date.parse(certificate.validTo)).toBeGreaterThan(now + 1000 * HOUR);
    expect(certificate.checkHost(HOST)).toBe(HOST);
    expect(certificate.checkPrivateKey(createPrivateKey(current.key))).toBe(true);
    expect(held.length).toBeLessThanOrEqual(2);
    served.add(current);
  }
  expect(served.size).toBe(5);
});

test('a certificate for another host is replaced at once', () => {
  const now = Date.now();
  const held = renewed(renewed([], HOST, now), '2001:db8::1', now);
  expect(held.map(({ cert }) => new X509Certificate(cert).checkIP('2001:db8::1'))).toEqual(['2001:db8::1']);
});
