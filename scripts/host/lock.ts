import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdirSync, openSync } from 'node:fs';

export interface Lock extends Disposable {
  /** The lock lasts while any process has this descriptor, so a child that inherits it keeps it. */
  readonly descriptor: number;
  release(): void;
}

async function flock(descriptor: number, flags: string[], signal?: AbortSignal): Promise<boolean> {
  const child = spawn('flock', [...flags, '3'], {
    stdio: ['ignore', 'ignore', 'inherit', descriptor],
    signal,
  });
  await once(child, 'exit');
  return child.exitCode === 0;
}

/** Takes the machine-wide lock `name`, queueing behind its holder. The kernel releases it if this process dies. */
export async function lock(name: string, waiting: string, signal?: AbortSignal): Promise<Lock> {
  mkdirSync('/run/lock', { recursive: true });
  const path = `/run/lock/${name}.lock`;
  const descriptor = openSync(path, 'a');
  let held = true;
  const release = () => {
    if (held) closeSync(descriptor);
    held = false;
  };
  try {
    if (!(await flock(descriptor, ['--nonblock'], signal))) {
      console.error(waiting);
      if (!(await flock(descriptor, [], signal))) throw new Error(`could not lock ${path}`);
    }
  } catch (error) {
    release();
    throw error;
  }
  return { descriptor, release, [Symbol.dispose]: release };
}
