import { createPrivateKey, createPublicKey, generateKeyPairSync } from 'node:crypto';
import { chmod, mkdir, readFile, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import * as z from 'zod';
import type { Secret } from '../../../../kube/core.ts';
import { isKey } from '../../../../linux/wireguard/device.ts';
import { Fault, hasCode } from '../../../../model/fault.ts';
import { replaceFile } from '../../../../runtime/files.ts';
import { KEY_SECRET } from '../../settings.ts';

export interface KeyPair {
  readonly privateKey: string;
  readonly publicKey: string;
}

/** Stored with the key. A key file from a cloned disk names another node, and is replaced. */
export interface KeyOwner {
  readonly node: string;
  readonly generation: string;
}

const KeyFile = z.object({
  version: z.literal(1),
  node: z.string(),
  generation: z.string(),
  privateKey: z.string().refine(isKey),
});
type KeyFile = z.infer<typeof KeyFile>;

/** The DER that precedes the 32 bytes of an X25519 private key (RFC 8410). */
const PKCS8_HEADER = Buffer.from('302e020100300506032b656e04220420', 'hex');

function pairOf(privateKey: string): KeyPair {
  const key = Buffer.concat([PKCS8_HEADER, Buffer.from(privateKey, 'base64')]);
  const spki = createPublicKey(createPrivateKey({ key, format: 'der', type: 'pkcs8' }));
  return {
    privateKey,
    publicKey: spki.export({ format: 'der', type: 'spki' }).subarray(-32).toString('base64'),
  };
}

async function readKeyFile(file: string): Promise<KeyFile | undefined> {
  try {
    if ((await stat(file)).mode & 0o177) await chmod(file, 0o600);
    return KeyFile.parse(JSON.parse(await readFile(file, 'utf8')));
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    if (!(error instanceof SyntaxError || error instanceof z.ZodError)) throw error;
    // The parser's own message could leak the key.
    throw new Fault(
      'InvalidKey',
      `${file} does not hold a 32-byte private key in format 1; delete it, and the node makes a new key`,
    );
  }
}

/** Generates a key if the file is missing or has another owner. A file that cannot be read is never replaced. */
export async function nodeKey(file: string, owner: KeyOwner): Promise<KeyPair> {
  const stored = await readKeyFile(file);
  if (stored?.node === owner.node && stored.generation === owner.generation) return pairOf(stored.privateKey);
  const pkcs8 = generateKeyPairSync('x25519').privateKey.export({ format: 'der', type: 'pkcs8' });
  const generated: KeyFile = { version: 1, ...owner, privateKey: pkcs8.subarray(-32).toString('base64') };
  await mkdir(dirname(file), { recursive: true, mode: 0o700 });
  replaceFile(file, JSON.stringify(generated));
  return pairOf(generated.privateKey);
}

/** Undefined if there is no Secret and none is required. */
export function presharedKey(
  secret: Secret | undefined,
  { namespace, required }: { readonly namespace: string; readonly required: boolean },
): string | undefined {
  const invalid = (problem: string): Fault =>
    new Fault(
      'InvalidKey',
      `the Secret ${namespace}/${KEY_SECRET} ${problem}; its presharedKey must be 32 random bytes in base64, ` +
        'as `openssl rand -base64 32` prints them',
    );
  if (!secret && required) throw invalid('is missing, and overlay.requirePresharedKey is set');
  if (!secret) return undefined;
  const key = Buffer.from(secret.data?.['presharedKey'] ?? '', 'base64')
    .toString()
    .trim();
  if (!key) throw invalid('has no presharedKey');
  if (isKey(key)) return key;
  const { length } = Buffer.from(key, 'base64');
  throw invalid(length < 32 ? `has a short key (${length} bytes)` : 'has a malformed key');
}
