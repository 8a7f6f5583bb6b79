import { existsSync, mkdirSync, readdirSync, watch } from 'node:fs';
import { readFile, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import { type CniRequest, decodeRequest } from './protocol.ts';
import type { CniHandler } from './server.ts';

/** Where the shim leaves requests; shim.c describes both. */
export const spoolFolderIn = (stateDir: string): string => join(stateDir, 'spool');
export const startedFolderIn = (runDir: string): string => join(runDir, 'started');

/** Whether the shim let this sandbox pass, and the agent has yet to take note of it. A DEL withdraws that. */
export const isAwaitingRecord = (runDir: string, id: string): boolean =>
  existsSync(join(startedFolderIn(runDir), `${id}.add`));

/** The shim leaves an ADD just before it exits. Work that begins at once takes the core from it and from the runtime. */
const ADD_DELAY_MS = 20;

const isRequest = (name: string): boolean => /\.(add|del)$/.test(name);

/**
 * Carries out the requests that the shim has left in a folder, now and as more arrive, and retries each until it
 * succeeds. Resolves when those that were waiting have had one try.
 */
export async function drainSpool(
  folder: string,
  handle: CniHandler,
  context: { log: Log; signal: AbortSignal },
): Promise<void> {
  const { log, signal } = context;
  mkdirSync(folder, { recursive: true, mode: 0o700 });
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
        'a spooled request cannot be read, and is set aside',
      );
      await rename(path, `${path}.damaged`);
      return undefined;
    }
  };
  const carryOut = async (name: string): Promise<void> => {
    const request = await read(join(folder, name));
    // A DEL may be from before a reboot, when its caller's process ID meant something else.
    if (request)
      await handle({
        ...request,
        answered: true,
        caller: request.command === 'DEL' ? undefined : request.caller,
      });
    await rm(join(folder, name), { force: true });
  };
  const queue = new WorkQueue({
    signal,
    concurrency: 16,
    work: (name) => carryOut(name).finally(firstTries.get(name)),
    onError: (name, error) =>
      log.warn({ file: name, cause: messageOf(error) }, 'a spooled request failed; will retry'),
  });

  // The shim may have missed the socket a moment before it opened, or given up on a slow reply.
  watch(folder, { signal }, (_, name) => {
    if (name?.endsWith('.add')) queue.addAfter(name, ADD_DELAY_MS);
    else if (name && isRequest(name)) queue.add(name);
  });
  const waiting = readdirSync(folder).filter(isRequest);
  const tried = waiting.map((name) => new Promise<void>((resolve) => firstTries.set(name, resolve)));
  for (const name of waiting) queue.add(name);
  await Promise.all(tried);
}
