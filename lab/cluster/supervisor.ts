import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { tsx } from '../build.ts';
import type { Lock } from '../lock.ts';
import { Daemon } from './daemon.ts';
import { CONTROL_PLANE, inNetnsOf } from './layout.ts';

const MAIN = fileURLToPath(new URL('supervisor-main.ts', import.meta.url));

export const supervisor = new Daemon('supervisor');

/** Starts supervisor-main.ts. `server` is the API server's URL on the loopback interface, once `forwarding` is done. */
export async function startSupervisor(lock: Lock, logs: string, workers: readonly string[]) {
  const listener = createServer((early) => early.destroy()).listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const address = listener.address();
  if (typeof address !== 'object' || !address) throw new Error('the forwarder has no port');

  const log = join(logs, 'supervisor.log');
  const output = openSync(log, 'a');
  const [program = '', ...args] = [...inNetnsOf(CONTROL_PLANE), ...tsx, MAIN, logs, ...workers];
  const child = spawn(program, args, {
    detached: true,
    stdio: ['ignore', output, output, 'ipc', lock.descriptor],
  });
  closeSync(output);
  supervisor.adopt(child.pid);

  const forwarding = new Promise<void>((resolve, reject) => {
    child.on('exit', () => reject(new Error(`the lab's supervisor ended; see ${log}`)));
    child.on('message', (message) => (message === 'started' ? child.send('listener', listener) : resolve()));
  }).finally(() => {
    listener.close();
    child.unref();
    child.channel?.unref();
  });
  return { server: `https://127.0.0.1:${address.port}`, forwarding };
}
