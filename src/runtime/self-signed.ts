// Node.js can read a certificate but not write one, and every agent would hold a library for that in memory.
import { generateKeyPairSync, randomBytes, sign } from 'node:crypto';
import { parseIp } from '../model/ip.ts';

export interface KeyPair {
  /** In PEM, as is the key. */
  readonly cert: string;
  readonly key: string;
}

interface Request {
  readonly commonName: string;
  /** A DNS name or an address. */
  readonly host: string;
  readonly notBefore: Date;
  readonly notAfter: Date;
}

const TAG = {
  integer: 0x02,
  bitString: 0x03,
  octetString: 0x04,
  objectId: 0x06,
  utf8String: 0x0c,
  utcTime: 0x17,
  generalizedTime: 0x18,
  sequence: 0x30,
  set: 0x31,
  dnsName: 0x82,
  ipAddress: 0x87,
  version: 0xa0,
  extensions: 0xa3,
};

const hex = (digits: string): Buffer => Buffer.from(digits, 'hex');

/** A DER element of less than 64 KiB. */
function element(tag: number, ...parts: Buffer[]): Buffer {
  const content = Buffer.concat(parts);
  const { length } = content;
  const long = length < 0x100 ? [0x81, length] : [0x82, length >> 8, length & 0xff];
  return Buffer.concat([Buffer.from([tag, ...(length < 0x80 ? [length] : long)]), content]);
}

const sequence = (...parts: Buffer[]): Buffer => element(TAG.sequence, ...parts);

const COMMON_NAME = element(TAG.objectId, hex('550403'));
const SUBJECT_ALT_NAME = element(TAG.objectId, hex('551d11'));
const EXTENDED_KEY_USAGE = element(TAG.objectId, hex('551d25'));
const SERVER_AUTH = element(TAG.objectId, hex('2b06010505070301'));
const ECDSA_WITH_SHA256 = sequence(element(TAG.objectId, hex('2a8648ce3d040302')));
const VERSION_3 = element(TAG.version, element(TAG.integer, hex('02')));

/** RFC 5280 has two digits for the year until 2049. */
function time(date: Date): Buffer {
  const text = date.toISOString().replace(/[-:T]|\.\d+/g, '');
  return date.getUTCFullYear() < 2050
    ? element(TAG.utcTime, Buffer.from(text.slice(2)))
    : element(TAG.generalizedTime, Buffer.from(text));
}

function alternativeName(host: string): Buffer {
  const ip = parseIp(host);
  if (!ip) return element(TAG.dnsName, Buffer.from(host));
  return element(TAG.ipAddress, hex(ip.value.toString(16).padStart(ip.family === 4 ? 8 : 32, '0')));
}

/** A new P-256 key, and a certificate for a TLS server that is signed with it. */
export function selfSigned({ commonName, host, notBefore, notAfter }: Request): KeyPair {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const name = sequence(
    element(TAG.set, sequence(COMMON_NAME, element(TAG.utf8String, Buffer.from(commonName)))),
  );
  const extensions = sequence(
    sequence(SUBJECT_ALT_NAME, element(TAG.octetString, sequence(alternativeName(host)))),
    sequence(EXTENDED_KEY_USAGE, element(TAG.octetString, sequence(SERVER_AUTH))),
  );
  const signed = sequence(
    VERSION_3,
    // The first byte keeps the serial number positive.
    element(TAG.integer, hex('01'), randomBytes(15)),
    ECDSA_WITH_SHA256,
    name,
    sequence(time(notBefore), time(notAfter)),
    name,
    publicKey.export({ type: 'spki', format: 'der' }),
    element(TAG.extensions, extensions),
  );
  const signature = element(TAG.bitString, hex('00'), sign('sha256', signed, privateKey));
  const lines = sequence(signed, ECDSA_WITH_SHA256, signature)
    .toString('base64')
    .replace(/.{1,64}/g, '$&\n');
  return {
    cert: `-----BEGIN CERTIFICATE-----\n${lines}-----END CERTIFICATE-----\n`,
    key: String(privateKey.export({ type: 'pkcs8', format: 'pem' })),
  };
}
