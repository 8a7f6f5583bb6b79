import { basename } from 'node:path';
import { parseDocument } from 'yaml';
import * as z from 'zod';
import { Fault } from '../../../model/fault.ts';
import { parseOrFault } from '../../../model/schema.ts';
import { quote } from '../../../model/text.ts';

/** One entry of a clouds.yaml, ready for use. */
export interface Cloud {
  /** Keystone's, ending in `/v3`. */
  readonly identityUrl: string;
  /** The body of a token request. */
  readonly auth: object;
  /** The password or secret inside `auth`, to be kept out of messages. */
  readonly secret: string;
  readonly region: string | undefined;
  readonly interface: string;
  readonly networkUrl: string | undefined;
  readonly timeoutMs: number;
  readonly tls: { ca?: string; cert?: string; key?: string; rejectUnauthorized: boolean };
}

const INVALID = 'InvalidCredentials';
const text = z.string().optional();
const httpUrl = z.url({ protocol: /^https?$/ });

const Auth = z.object({
  auth_url: httpUrl,
  username: text,
  user_id: text,
  password: text,
  project_name: text,
  project_id: text,
  domain_name: text,
  domain_id: text,
  user_domain_name: text,
  user_domain_id: text,
  project_domain_name: text,
  project_domain_id: text,
  application_credential_id: text,
  application_credential_name: text,
  application_credential_secret: text,
});
type Auth = z.infer<typeof Auth>;

const Entry = z.object({
  auth: Auth,
  auth_type: z.enum(['password', 'v3password', 'v3applicationcredential']).optional(),
  region_name: text,
  interface: text,
  network_endpoint_override: httpUrl.optional(),
  api_timeout: z.coerce.number().positive().max(600).default(30),
  verify: z.stringbool().default(true),
  cacert: text,
  cert: text,
  key: text,
});
const File = z.object({ clouds: z.record(z.string(), z.unknown()) });

function domainOf(auth: Auth, of: 'user' | 'project'): object {
  const id = auth[`${of}_domain_id`];
  const name = auth[`${of}_domain_name`];
  if (id) return { id };
  if (name) return { name };
  return auth.domain_name && !auth.domain_id
    ? { name: auth.domain_name }
    : { id: auth.domain_id || 'default' };
}

function required(auth: Auth, field: keyof Auth): string {
  const value = auth[field];
  if (!value) throw new Fault(INVALID, `auth.${field} is missing`);
  return value;
}

function userOf(auth: Auth): object {
  return auth.user_id
    ? { id: auth.user_id }
    : { name: required(auth, 'username'), domain: domainOf(auth, 'user') };
}

function withPassword(auth: Auth): Pick<Cloud, 'auth' | 'secret'> {
  const password = required(auth, 'password');
  const project = auth.project_id
    ? { id: auth.project_id }
    : { name: required(auth, 'project_name'), domain: domainOf(auth, 'project') };
  const identity = { methods: ['password'], password: { user: { ...userOf(auth), password } } };
  return { auth: { identity, scope: { project } }, secret: password };
}

/** Such a credential has its project built in, and Keystone refuses a request that names one. */
function withApplicationCredential(auth: Auth): Pick<Cloud, 'auth' | 'secret'> {
  const secret = required(auth, 'application_credential_secret');
  const credential = auth.application_credential_id
    ? { id: auth.application_credential_id, secret }
    : { name: required(auth, 'application_credential_name'), user: userOf(auth), secret };
  return {
    auth: { identity: { methods: ['application_credential'], application_credential: credential } },
    secret,
  };
}

function entryOf(yaml: string, name: string | undefined): z.infer<typeof Entry> {
  // Every value stays a string, so that a password such as 0123 keeps its spelling.
  const document = parseDocument(yaml, { schema: 'failsafe', merge: true });
  // The parser's own messages quote the text, which may be the password.
  const [error] = document.errors;
  if (error) throw new Fault(INVALID, `it is not YAML (line ${error.linePos?.[0].line ?? 1})`);
  let content: unknown;
  try {
    content = document.toJS();
  } catch {
    throw new Fault(INVALID, 'it has an alias that cannot be resolved; quote a value that starts with *');
  }
  const { clouds } = parseOrFault(File, content, INVALID);
  const known = Object.keys(clouds);
  const chosen = name ?? (known.length === 1 ? known[0] : undefined);
  if (chosen === undefined || !known.includes(chosen)) {
    const choices = known.map(quote).join(', ') || 'none';
    throw new Fault(INVALID, `set neutron.cloud in PatchbayConfig to one of its clouds (it has ${choices})`);
  }
  return parseOrFault(Entry, clouds[chosen], INVALID, `clouds.${chosen}`);
}

/** `files` are a Secret's keys. A path in clouds.yaml refers to the key with the same file name. */
export function readCloud(files: ReadonlyMap<string, string>, name: string | undefined): Cloud {
  const file = (path: string): string => {
    const content = files.get(basename(path));
    if (content === undefined) throw new Fault(INVALID, `the Secret has no key ${quote(basename(path))}`);
    return content;
  };
  const entry = entryOf(file('clouds.yaml'), name);
  const usesApplicationCredential = entry.auth_type
    ? entry.auth_type === 'v3applicationcredential'
    : entry.auth.application_credential_secret !== undefined;
  return {
    identityUrl: `${entry.auth.auth_url.replace(/(\/v3)?\/*$/, '')}/v3`,
    ...(usesApplicationCredential ? withApplicationCredential(entry.auth) : withPassword(entry.auth)),
    region: entry.region_name || undefined,
    interface: (entry.interface || 'public').replace(/URL$/, ''),
    networkUrl: entry.network_endpoint_override,
    timeoutMs: entry.api_timeout * 1000,
    tls: {
      ca: entry.cacert ? file(entry.cacert) : files.get('cacert'),
      cert: entry.cert && file(entry.cert),
      key: entry.key && file(entry.key),
      rejectUnauthorized: entry.verify,
    },
  };
}
