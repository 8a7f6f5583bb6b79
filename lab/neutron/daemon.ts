import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { type Command, systemPath, until } from '../process.ts';

export interface Daemon extends AsyncDisposable {
  stop(signal?: NodeJS.Signals): Promise<void>;
}

/** Starts a process that dies with this one, and waits until it is ready. Its output is added to `log`. */
export async function startDaemon(
  command: Command,
  options: { log: string; ready: () => Promise<boolean>; env?: Record<string, string> },
): Promise<Daemon> {
  const output = openSync(options.log, 'a');
  const child = spawn('setpriv', ['--pdeathsig', 'KILL', ...command], {
    stdio: ['ignore', output, output],
    env: { PATH: systemPath, PYTHONDONTWRITEBYTECODE: '1', ...options.env },
  });
  closeSync(output);
  const exited = once(child, 'exit');
  const stop = async (signal: NodeJS.Signals = 'SIGKILL'): Promise<void> => {
    child.kill(signal);
    await exited;
  };
  const ended = (): boolean => child.exitCode !== null || child.signalCode !== null;
  try {
    await until(`the process behind ${options.log}`, () => ended() || options.ready(), {
      timeout: 180_000,
      interval: 200,
    });
    if (ended()) throw new Error(`${command.join(' ')}\n${readFileSync(options.log, 'utf8').slice(-3000)}`);
  } catch (error) {
    await stop();
    throw error;
  }
  return { stop, [Symbol.asyncDispose]: () => stop() };
}
