import pLimit from 'p-limit';
import pRetry from 'p-retry';
import * as z from 'zod';
import { Fault, messageOf } from '../../../model/fault.ts';
import type { JsonObject } from '../../../model/schema.ts';
import { printable, quote } from '../../../model/text.ts';
import { backoff } from '../../../runtime/backoff.ts';
import { Connection } from './connection.ts';
import { parseEndpoint } from './endpoint.ts';
import { MONITOR_REQUESTS, Replica } from './replica.ts';

const DATABASE = 'Open_vSwitch';
const Outcomes = z.array(
  z.object({ error: z.string().optional(), details: z.string().optional() }).nullable(),
);

export interface Timing {
  /** For an answer from ovsdb-server. */
  readonly deadlineMs: number;
  /** Between echoes, which find a server that hangs. */
  readonly probeMs: number;
  /** How long a change waits for a server that is restarting. */
  readonly retryForMs: number;
  /** For ovs-vswitchd to apply a change. */
  readonly applyMs: number;
}
export const TIMING: Timing = { deadlineMs: 5000, probeMs: 5000, retryForMs: 2000, applyMs: 10_000 };

export interface DatabaseOptions {
  readonly signal: AbortSignal;
  readonly timing: Timing;
  /** Where this process finds a socket of the node. By default, at its own path. */
  readonly locate?: (path: string) => string;
  /** While true, a lost connection is made again. While false, an unused one is closed. */
  readonly needed: () => boolean;
  /** Called with each new connection's first rows, and then for each update. */
  readonly onChange: (replica: Replica, first: boolean) => void;
}

interface Session {
  readonly connection: Connection;
  readonly replica: Replica;
  readonly monitoring: Promise<void>;
}

type Decision = (replica: Replica) => readonly JsonObject[];

/** An echo brings the replica up to date, since the server sends pending updates before any reply. */
function current({ connection, replica }: Session): Promise<Replica> {
  return connection.call('echo', [], () => replica);
}

async function commit(session: Session, decide: Decision): Promise<Replica> {
  const operations = decide(await current(session));
  if (operations.length === 0) return session.replica;
  const outcomes = await session.connection.call('transact', [DATABASE, ...operations], (result) =>
    Outcomes.parse(result),
  );
  const refusal = outcomes.find((outcome) => outcome?.error !== undefined);
  if (!refusal) return session.replica;
  const words = printable(`${refusal.error}: ${refusal.details ?? 'no details'}`);
  throw new Fault('SwitchRefused', `OVSDB refused the change (${words})`);
}

/** The Open_vSwitch database behind one socket. It connects on first use and outlives the server's restarts. */
export class Database {
  readonly socket: string;
  readonly timing: Timing;
  readonly #options: DatabaseOptions;
  readonly #waiters = new Set<(replica: Replica) => void>();
  /** Transactions run one at a time, so that each is computed from the result of the last. */
  readonly #serially = pLimit(1);
  #session: Session | undefined;
  #reconnect: NodeJS.Timeout | undefined;
  #failures = 0;
  #used = false;

  constructor(socket: string, options: DatabaseOptions) {
    this.socket = socket;
    this.timing = options.timing;
    this.#options = options;
    options.signal.addEventListener('abort', () => this.#session?.connection.close(new Error('stopping')));
  }

  /** The rows as they are now. */
  read(retryForMs = this.timing.retryForMs): Promise<Replica> {
    return this.#withSession(retryForMs, current);
  }

  /**
   * Commits, as one transaction, what `decide` makes of the current rows, and returns the rows after it.
   * A lost connection leaves the outcome unknown, so `decide` is then asked again.
   */
  change(decide: Decision, retryForMs = this.timing.retryForMs): Promise<Replica> {
    return this.#withSession(retryForMs, (session) => this.#serially(() => commit(session, decide)));
  }

  /** The rows once they pass the test, or undefined if they do not in time. */
  async until(test: (replica: Replica) => boolean, ms: number): Promise<Replica | undefined> {
    const now = await this.read();
    if (test(now)) return now;
    return new Promise((resolve) => {
      const finish = (replica?: Replica): void => {
        clearTimeout(timer);
        this.#waiters.delete(waiter);
        resolve(replica);
      };
      const waiter = (replica: Replica): void => (test(replica) ? finish(replica) : undefined);
      const timer = setTimeout(finish, ms);
      this.#waiters.add(waiter);
    });
  }

  async #withSession<T>(retryForMs: number, attempt: (session: Session) => Promise<T>): Promise<T> {
    const giveUpAt = performance.now() + retryForMs;
    const attemptOnce = async (): Promise<T> => {
      this.#used = true;
      const session = this.#connect();
      await session.monitoring;
      return attempt(session);
    };
    try {
      return await pRetry(attemptOnce, {
        retries: Infinity,
        minTimeout: 20,
        maxTimeout: 200,
        shouldRetry: ({ error }) =>
          !(error instanceof Fault) && performance.now() < giveUpAt && !this.#options.signal.aborted,
      });
    } catch (cause) {
      throw cause instanceof Fault ? cause : this.#unreachable(cause);
    }
  }

  #unreachable(cause: unknown): Fault {
    const problem = `cannot reach OVSDB at ${quote(this.socket)} (${printable(messageOf(cause), 200)})`;
    const remedy = 'start Open vSwitch on this node, or name its socket in PatchbayConfig spec.ovs.socket';
    return new Fault('SwitchUnavailable', `${problem}; ${remedy}`, { cause });
  }

  #connect(): Session {
    if (this.#session) return this.#session;
    this.#options.signal.throwIfAborted();
    const endpoint = parseEndpoint(this.socket);
    if (!endpoint) throw this.#unreachable(new Error('that is neither unix:PATH nor tcp:ADDRESS:PORT'));
    const replica = new Replica();
    const probe = setInterval(() => this.#probe(connection), this.timing.probeMs).unref();
    const { locate } = this.#options;
    const address = locate && 'path' in endpoint ? { path: locate(endpoint.path) } : endpoint;
    const connection = new Connection(address, {
      deadlineMs: this.timing.deadlineMs,
      onNotification: (method, [, update]) => {
        if (method === 'update') this.#apply(replica, update, false);
      },
      onClose: () => {
        clearInterval(probe);
        this.#session = undefined;
        this.#reconnectLater();
      },
    });
    const monitoring = connection.call('monitor', [DATABASE, null, MONITOR_REQUESTS], (rows) => {
      this.#failures = 0;
      this.#apply(replica, rows, true);
    });
    monitoring.catch((cause: Error) => connection.close(cause));
    this.#session = { connection, replica, monitoring };
    return this.#session;
  }

  #apply(replica: Replica, update: unknown, first: boolean): void {
    replica.apply(update);
    for (const waiter of this.#waiters) waiter(replica);
    this.#options.onChange(replica, first);
  }

  #inDemand(): boolean {
    return !this.#options.signal.aborted && (this.#waiters.size > 0 || this.#options.needed());
  }

  #probe(connection: Connection): void {
    if (this.#used || this.#inDemand()) {
      connection.call('echo', [], () => {}).catch((cause: Error) => connection.close(cause));
    } else connection.close(new Error('unused'));
    this.#used = false;
  }

  #reconnectLater(): void {
    clearTimeout(this.#reconnect);
    const retry = (): void => {
      if (this.#inDemand()) this.#connect();
    };
    this.#reconnect = setTimeout(retry, backoff(++this.#failures, 50, 500)).unref();
  }
}
