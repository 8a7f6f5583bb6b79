import type * as z from 'zod';
import { wallClockMs } from '../runtime/clock.ts';

export interface UnaryCall<T> {
  readonly socket: string;
  /** As in `/runtime.v1.RuntimeService/Version`. */
  readonly method: string;
  /** Protocol buffer text with the messages `Request` and `Reply`, holding only the fields that are used. */
  readonly messages: string;
  readonly request: Record<string, unknown>;
  readonly reply: z.ZodType<T>;
}

const DEADLINE_MS = 10_000;

/** One gRPC call over a Unix socket. The libraries load on first use, since most nodes never need them. */
export async function callUnary<T>(call: UnaryCall<T>): Promise<T> {
  const [{ default: grpc }, { default: protobuf }] = await Promise.all([
    import('@grpc/grpc-js'),
    import('protobufjs'),
  ]);
  const { root } = protobuf.parse(`syntax = "proto3"; ${call.messages}`);
  const request = root.lookupType('Request');
  const reply = root.lookupType('Reply');
  const client = new grpc.Client(`unix:${call.socket}`, grpc.credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
    'grpc.max_receive_message_length': 16 * 1024 * 1024,
    'grpc.use_local_subchannel_pool': 1,
  });
  try {
    const answer = await new Promise<unknown>((resolve, reject) => {
      client.makeUnaryRequest(
        call.method,
        (message: Record<string, unknown>) => Buffer.from(request.encode(message).finish()),
        (bytes) => reply.toObject(reply.decode(bytes), { defaults: true }),
        call.request,
        // grpc-js takes a timestamp, and turns it into a timer at once.
        { deadline: wallClockMs() + DEADLINE_MS },
        (error, value) => (error ? reject(error) : resolve(value)),
      );
    });
    return call.reply.parse(answer);
  } finally {
    client.close();
  }
}
