import { readdirSync, watch } from 'node:fs';
import { readFile, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import { type CniRequest, decodeRequest } from './protocol.ts';
import type { CniHandler } from './server.ts';

/**
 * Carries out the DELs that the shim spooled while the agent was down, now and as more arrive, retrying each until
 * it succeeds. Resolves when those that were waiting have had one try.
 */
export async function drainSpool(
  folder: string,
  handle: CniHandler,
  context: { log: Log; signal: AbortSignal },
): Promise<void> {
  const { log, signal } = context;
  const firstTries = new Map<string, () => void>();

  // An error in reading the file is retried like a failed DEL. Only what it holds can make it damaged.
  const read = async (path: string): Promise<CniRequest | undefined> => {
    const frame = await readFile(path).catch((error: unknown) => {
      if (!hasCode(error, 'ENOENT')) throw error;
    });
    try {
      const request = frame ? decodeRequest(frame) : undefined;
      // Such a path names a process, and its number may be another's by now.
      return request?.netns.startsWith('/proc/') ? { ...request, netns: '' } : request;
    } catch (error) {
      log.error(
        { file: `${path}.damaged`, cause: messageOf(error) },
        'a spooled DEL cannot be read, and is set aside',
      );
      await rename(path, `${path}.damaged`);
      return undefined;
    }
  };
  const carryOut = async (name: string): Promise<void> => {
    const request = await read(join(folder, name));
    if (request) await handle(request);
    await rm(join(folder, name), { force: true });
  };
  const queue = new WorkQueue({
    signal,
    concurrency: 16,
    work: (name) => carryOut(name).finally(firstTries.get(name)),
    onError: (name, error) =>
      log.warn({ file: name, cause: messageOf(error) }, 'a spooled DEL failed; will retry'),
  });

  // The shim may have missed the socket a moment before it opened, or given up on a slow reply.
  watch(folder, { signal }, (_, name) => {
    if (name?.endsWith('.del')) queue.add(name);
  });
  const waiting = readdirSync(folder).filter((name) => name.endsWith('.del'));
  const tried = waiting.map((name) => new Promise<void>((resolve) => firstTries.set(name, resolve)));
  for (const name of waiting) queue.add(name);
  await Promise.all(tried);
}
