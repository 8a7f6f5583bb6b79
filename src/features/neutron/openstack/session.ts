import { Agent, request } from 'undici';
import * as z from 'zod';
import { backoff } from '../../../runtime/backoff.ts';
import { Fault, messageOf } from '../../../model/fault.ts';
import { parseOrFault } from '../../../model/schema.ts';
import { printable, quote } from '../../../model/text.ts';
import type { Cloud } from './clouds.ts';
import { answered, OpenStackError, refusal, type Service } from './errors.ts';

export interface Call {
  readonly method: 'GET' | 'POST' | 'PUT' | 'DELETE';
  /** Below the service's versioned root. */
  readonly path: string;
  readonly body?: object;
  readonly headers?: Readonly<Record<string, string>>;
}

const Endpoint = z.object({ interface: z.string(), region_id: z.string().nullish(), url: z.url() });
const TokenReply = z.object({
  token: z.object({
    issued_at: z.string(),
    expires_at: z.string(),
    project: z.object({ id: z.string(), name: z.string() }),
    catalog: z.array(z.object({ type: z.string(), endpoints: z.array(Endpoint) })).default([]),
  }),
});
type Issued = z.infer<typeof TokenReply>['token'];

interface Token {
  readonly value: string;
  readonly renewAt: number;
  readonly project: Issued['project'];
  readonly roots: Readonly<Record<Service, string>>;
}

function networkUrl({ catalog }: Issued, cloud: Cloud): string {
  const all = catalog.filter(({ type }) => type === 'network').flatMap(({ endpoints }) => endpoints);
  const [match, ...others] = all.filter(
    (endpoint) =>
      endpoint.interface === cloud.interface && (!cloud.region || endpoint.region_id === cloud.region),
  );
  if (match && others.every(({ region_id }) => region_id === match.region_id)) return match.url;
  const offered = all.map((endpoint) => `${endpoint.interface} in ${endpoint.region_id}`).toSorted();
  const region = cloud.region ? ` in region ${quote(cloud.region)}` : '';
  throw new Fault(
    'InvalidCredentials',
    `Keystone's catalog has ${match ? 'more than one' : 'no'} ${cloud.interface} network endpoint${region} ` +
      `(it has ${printable(offered.join(', ')) || 'none'}); set region_name and interface in clouds.yaml`,
  );
}

/** Authenticated calls to one cloud. The token is shared by all, and renewed when it is old or refused. */
export class Session {
  readonly #cloud: Cloud;
  readonly #signal: AbortSignal;
  readonly #pool: Agent;
  #token: Token | undefined;
  #renewal: Promise<Token> | undefined;
  /** Rejected credentials are retried with backoff, since a try at each call would make Keystone lock the user out. */
  #refused: { readonly error: unknown; readonly count: number; readonly until: number } | undefined;

  constructor(cloud: Cloud, signal: AbortSignal) {
    this.#cloud = cloud;
    this.#signal = signal;
    this.#pool = new Agent({ connect: cloud.tls, maxResponseSize: 32 << 20 });
  }

  /** The project that the credentials belong to. */
  async project(): Promise<Issued['project']> {
    return (await this.#current()).project;
  }

  async call<T>(service: Service, call: Call, schema: z.ZodType<T>): Promise<T> {
    for (let renewed = false; ; renewed = true) {
      const token = await this.#current();
      const headers = { ...call.headers, 'x-auth-token': token.value };
      try {
        const { body } = await this.#send(service, token.roots[service], { ...call, headers });
        return parseOrFault(schema, body, `${service}Unavailable`, `${service}'s reply`);
      } catch (error) {
        // A call that got 401 was not carried out, so even a POST can be repeated.
        if (renewed || !answered(error, 401)) throw error;
        if (this.#token === token) this.#token = undefined;
      }
    }
  }

  async #current(): Promise<Token> {
    if (this.#token && performance.now() < this.#token.renewAt) return this.#token;
    if (this.#refused && performance.now() < this.#refused.until) throw this.#refused.error;
    this.#renewal ??= this.#authenticate()
      .catch((error: unknown) => {
        const count = (this.#refused?.count ?? 0) + 1;
        if (answered(error, 401))
          this.#refused = { error, count, until: performance.now() + backoff(count, 30_000, 300_000) };
        throw error;
      })
      .finally(() => (this.#renewal = undefined));
    this.#token = await this.#renewal;
    return this.#token;
  }

  async #authenticate(): Promise<Token> {
    const cloud = this.#cloud;
    const asked = performance.now();
    const call: Call = { method: 'POST', path: 'auth/tokens', body: { auth: cloud.auth } };
    const { body, subject } = await this.#send('Keystone', cloud.identityUrl, call);
    const { token } = parseOrFault(TokenReply, body, 'KeystoneUnavailable', "Keystone's reply");
    // Both times are Keystone's, so a difference between its clock and this one does not matter.
    const lifetime = Date.parse(token.expires_at) - Date.parse(token.issued_at);
    const network = (cloud.networkUrl ?? networkUrl(token, cloud)).replace(/(\/v2\.0)?\/*$/, '');
    return {
      value: subject,
      renewAt: asked + lifetime * 0.9,
      project: token.project,
      roots: { Keystone: cloud.identityUrl, Neutron: `${network}/v2.0` },
    };
  }

  async #send(service: Service, root: string, call: Call): Promise<{ body: unknown; subject: string }> {
    const { timeoutMs, secret } = this.#cloud;
    const stop = new AbortController();
    const abort = (): void => stop.abort(new Error(`no reply in ${timeoutMs / 1000} s`));
    const deadline = setTimeout(abort, timeoutMs);
    // A controller that lost the lead must not go on changing ports.
    this.#signal.addEventListener('abort', abort);
    try {
      this.#signal.throwIfAborted();
      const reply = await request(`${root}/${call.path}`, {
        method: call.method,
        headers: { accept: 'application/json', 'content-type': 'application/json', ...call.headers },
        body: call.body && JSON.stringify(call.body),
        dispatcher: this.#pool,
        signal: stop.signal,
      });
      const text = await reply.body.text();
      if (reply.statusCode >= 300) throw refusal(service, reply.statusCode, text, secret);
      return { body: text ? JSON.parse(text) : undefined, subject: String(reply.headers['x-subject-token']) };
    } catch (error) {
      if (error instanceof OpenStackError) throw error;
      const cause = error instanceof SyntaxError ? 'its reply is not JSON' : messageOf(error);
      throw new Fault(
        `${service}Unavailable`,
        `${service} at ${new URL(root).host} cannot be reached (${cause})`,
      );
    } finally {
      clearTimeout(deadline);
      this.#signal.removeEventListener('abort', abort);
    }
  }
}
