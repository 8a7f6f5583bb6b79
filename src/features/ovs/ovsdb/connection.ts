import { connect, type Socket } from 'node:net';
import * as z from 'zod';
import type { Endpoint } from './endpoint.ts';
import { JsonFramer } from './framing.ts';

const MAX_MESSAGE_CHARACTERS = 64 * 1024 * 1024;

const Message = z.object({
  id: z.unknown().optional(),
  method: z.string().optional(),
  params: z.array(z.unknown()).optional(),
  result: z.unknown().optional(),
  error: z.unknown().optional(),
});

export interface ConnectionOptions {
  /** A server that leaves a call unanswered for this long loses the connection. */
  readonly deadlineMs: number;
  readonly onNotification: (method: string, params: readonly unknown[]) => void;
  readonly onClose: (cause: Error) => void;
}

interface Call {
  readonly resolve: (result: unknown) => void;
  readonly reject: (cause: Error) => void;
  readonly timer: NodeJS.Timeout;
}

/** One JSON-RPC 1.0 session, as RFC 7047 uses it. It is never reopened. */
export class Connection {
  readonly #socket: Socket;
  readonly #options: ConnectionOptions;
  readonly #calls = new Map<unknown, Call>();
  #lastId = 0;
  #closedBy: Error | undefined;

  constructor(endpoint: Endpoint, options: ConnectionOptions) {
    this.#options = options;
    const framer = new JsonFramer();
    this.#socket = connect(endpoint).setEncoding('utf8').setNoDelay().unref();
    this.#socket.on('error', (cause) => this.close(cause));
    this.#socket.on('close', () => this.close(new Error('the server closed the connection')));
    this.#socket.on('data', (chunk: string) => {
      try {
        for (const text of framer.push(chunk)) this.#receive(Message.parse(JSON.parse(text)));
        if (framer.backlog > MAX_MESSAGE_CHARACTERS) throw new Error('the server sent more than 64 MiB');
      } catch (cause) {
        this.close(new Error('the answer is not OVSDB', { cause }));
      }
    });
  }

  /**
   * `read` runs before any later message is handled, which a promise's continuation would not:
   * a monitor's first rows must be in place before its first update.
   */
  call<T>(method: string, params: readonly unknown[], read: (result: unknown) => T): Promise<T> {
    if (this.#closedBy) return Promise.reject(this.#closedBy);
    const id = ++this.#lastId;
    const { deadlineMs } = this.#options;
    return new Promise((resolve, reject) => {
      const expire = (): void => this.close(new Error(`no answer within ${deadlineMs / 1000} s`));
      const timer = setTimeout(expire, deadlineMs);
      this.#calls.set(id, { resolve: (result) => resolve(read(result)), reject, timer });
      this.#send({ id, method, params });
    });
  }

  close(cause: Error): void {
    if (this.#closedBy) return;
    this.#closedBy = cause;
    this.#socket.destroy();
    for (const { reject, timer } of this.#calls.values()) {
      clearTimeout(timer);
      reject(cause);
    }
    this.#calls.clear();
    this.#options.onClose(cause);
  }

  #send(message: object): void {
    this.#socket.write(JSON.stringify(message));
  }

  #receive({ id, method, params = [], result, error }: z.infer<typeof Message>): void {
    if (method === 'echo') return this.#send({ id, result: params, error: null });
    if (method !== undefined) return this.#options.onNotification(method, params);
    const call = this.#calls.get(id);
    if (!call) return;
    if (error === null || error === undefined) call.resolve(result);
    else call.reject(new Error(JSON.stringify(error)));
    clearTimeout(call.timer);
    this.#calls.delete(id);
  }
}
