// Who may read the metrics: as with Kubernetes' own components, whoever may `get` the URL /metrics.
import { hash } from 'node:crypto';
import * as z from 'zod';
import { messageOf } from '../model/fault.ts';
import type { Clock } from '../runtime/clock.ts';
import type { Log } from '../runtime/log.ts';
import type { Reply } from '../runtime/monitor.ts';
import type { KubeClient } from './client.ts';

const User = z.object({
  username: z.string().optional(),
  uid: z.string().optional(),
  groups: z.array(z.string()).optional(),
  extra: z.record(z.string(), z.array(z.string())).optional(),
});
const TokenReview = z.object({
  status: z.object({ authenticated: z.boolean().default(false), user: User.default({}) }),
});
const AccessReview = z.object({ status: z.object({ allowed: z.boolean() }) });

/** As long as the kubelet remembers that it authorized a caller. */
const ALLOWED_MS = 300_000;
/** How long a scrape waits to hear whether a known reader is still allowed. */
const RECHECK_WAIT_MS = 2000;
const MOST_READERS = 100;
/** Unknown tokens that are reviewed in each second. Otherwise any caller could load the API server through every node. */
const REVIEWS_PER_SECOND = 10;

export class MetricsReaders {
  readonly #kube: Pick<KubeClient, 'post'>;
  readonly #clock: Clock;
  readonly #log: Log;
  /** When each token was last allowed, by its hash. The oldest is first. */
  readonly #allowed = new Map<string, number>();
  #window = { since: -Infinity, reviews: 0 };
  #lastFailure: string | undefined;

  constructor(kube: Pick<KubeClient, 'post'>, clock: Clock, log: Log) {
    this.#kube = kube;
    this.#clock = clock;
    this.#log = log;
  }

  /** Undefined if the token may read. A reader stays allowed through an outage of the API server, which the metrics tell of. */
  async refusalOf(token: string): Promise<Reply | undefined> {
    const id = hash('sha256', token);
    const now = this.#clock.now();
    const allowedAt = this.#allowed.get(id);
    if (allowedAt !== undefined) {
      if (now - allowedAt < ALLOWED_MS) return undefined;
      const late = new Promise<undefined>((resolve) =>
        this.#clock.after(RECHECK_WAIT_MS, () => resolve(undefined)),
      );
      return Promise.race([this.#check(id, token).catch(() => undefined), late]);
    }
    if (now - this.#window.since >= 1000) this.#window = { since: now, reviews: 0 };
    if (++this.#window.reviews > REVIEWS_PER_SECOND)
      return { status: 429, text: `more than ${REVIEWS_PER_SECOND} unknown tokens in a second\n` };
    return this.#check(id, token).catch((error: unknown) => {
      const cause = messageOf(error);
      if (cause !== this.#lastFailure) this.#log.warn({ cause }, "cannot check a metrics reader's token");
      this.#lastFailure = cause;
      return { status: 503, text: 'the token cannot be checked; the log of this process says why\n' };
    });
  }

  async #check(id: string, token: string): Promise<Reply | undefined> {
    const refusal = await this.#review(token);
    this.#allowed.delete(id);
    if (!refusal) this.#allowed.set(id, this.#clock.now());
    const [oldest = ''] = this.#allowed.keys();
    if (this.#allowed.size > MOST_READERS) this.#allowed.delete(oldest);
    return refusal;
  }

  async #review(token: string): Promise<Reply | undefined> {
    const { authenticated, user } = TokenReview.parse(
      await this.#kube.post('/apis/authentication.k8s.io/v1/tokenreviews', { spec: { token } }),
    ).status;
    if (!authenticated) return { status: 401, text: 'the API server does not accept this token\n' };
    const { username, ...rest } = user;
    const spec = { user: username, ...rest, nonResourceAttributes: { verb: 'get', path: '/metrics' } };
    const { allowed } = AccessReview.parse(
      await this.#kube.post('/apis/authorization.k8s.io/v1/subjectaccessreviews', { spec }),
    ).status;
    const text = `${username} may not get /metrics; bind the ClusterRole patchbay-metrics-reader\n`;
    return allowed ? undefined : { status: 403, text };
  }
}
