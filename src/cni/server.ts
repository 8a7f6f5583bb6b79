import { once } from 'node:events';
import { chmod, rename, rm } from 'node:fs/promises';
import { connect, createServer, type Socket } from 'node:net';
import { Fault } from '../model/fault.ts';
import { MAX_MESSAGE_BYTES } from '../model/limits.ts';
import type { Scheduler } from '../runtime/scheduler.ts';
import { type CniRequest, decodeRequest, encodeFailure, encodeSuccess } from './protocol.ts';

/** Resolves with what the plugin prints. */
export type CniHandler = (request: CniRequest) => Promise<object | undefined>;

const HEARTBEAT_MS = 1000;
const MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + 256 * 1024;

async function answer(frame: Buffer | undefined, handle: CniHandler, scheduler: Scheduler): Promise<string> {
  let request: CniRequest | undefined;
  try {
    if (!frame) throw new Fault('LimitExceeded', 'the request is over the limit of 1 MiB');
    request = await scheduler.run(() => decodeRequest(frame));
    return encodeSuccess(await handle(request));
  } catch (error) {
    return encodeFailure(error, request?.cniVersion);
  }
}

function readFrame(socket: Socket): Promise<Buffer | undefined> {
  return new Promise((resolve) => {
    const chunks: Buffer[] = [];
    let size = 0;
    socket.on('data', (chunk) => {
      size += chunk.length;
      if (size <= MAX_FRAME_BYTES) chunks.push(chunk);
    });
    socket.on('end', () => resolve(size <= MAX_FRAME_BYTES ? Buffer.concat(chunks) : undefined));
  });
}

export async function isServed(path: string): Promise<boolean> {
  const probe = connect(path);
  const served = await once(probe, 'connect').then(
    () => true,
    () => false,
  );
  probe.destroy();
  return served;
}

/** Listens until `close`, which waits for the calls under way. The socket never has a wider mode than 0600. */
export async function serveCni(
  path: string,
  handle: CniHandler,
  scheduler: Scheduler,
): Promise<{ close(): Promise<void> }> {
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    // The runtime may give up and kill the shim. The call is carried out all the same.
    socket.on('error', () => {});
    // The shim tells a slow call from a hung agent by these.
    const heartbeat = setInterval(() => socket.write(' '), HEARTBEAT_MS);
    socket.on('close', () => clearInterval(heartbeat));
    void readFrame(socket).then(async (frame) => {
      const reply = await answer(frame, handle, scheduler);
      clearInterval(heartbeat);
      socket.end(reply);
    });
  });
  const draft = `${path}.new`;
  await rm(draft, { force: true });
  server.listen({ path: draft, backlog: 1024 });
  await once(server, 'listening');
  await chmod(draft, 0o600);
  await rename(draft, path);
  return {
    close: async () => {
      await rm(path, { force: true });
      await new Promise((resolve) => server.close(resolve));
    },
  };
}
