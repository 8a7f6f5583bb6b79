import { createPrivateKey, X509Certificate } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { selfSigned } from './self-signed.ts';

const second = fc.integer({ min: 0, max: 5e9 }).map((seconds) => new Date(seconds * 1000));
const ipV6 = fc.array(fc.nat(0xffff), { minLength: 8, maxLength: 8 });
const hosts = fc.oneof(
  fc.domain({ size: 'large' }).map((host) => ({ host, check: 'checkHost' })),
  fc.ipV4().map((host) => ({ host, check: 'checkIP' })),
  ipV6.map((groups) => ({ host: groups.map((group) => group.toString(16)).join(':'), check: 'checkIP' })),
);

test('OpenSSL reads back each name and date, and accepts the signature', () => {
  const commonNames = fc.stringMatching(/^[a-z0-9-]{1,64}$/);
  fc.assert(
    fc.property(hosts, commonNames, second, second, ({ host, check }, commonName, notBefore, notAfter) => {
      const { cert, key } = selfSigned({ commonName, host, notBefore, notAfter });
      const read = new X509Certificate(cert);
      expect(read[check](host)).toBe(host);
      expect([read.subject, read.issuer]).toEqual([`CN=${commonName}`, `CN=${commonName}`]);
      expect([new Date(read.validFrom), new Date(read.validTo)]).toEqual([notBefore, notAfter]);
      expect([read.verify(read.publicKey), read.checkPrivateKey(createPrivateKey(key))]).toEqual([
        true,
        true,
      ]);
      expect([read.ca, read.keyUsage]).toEqual([false, ['1.3.6.1.5.5.7.3.1']]);
    }),
    { seed: 1, numRuns: 100 },
  );
});
