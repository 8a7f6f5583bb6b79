import { spawn } from 'node:child_process';
import {
  appendFileSync,
  closeSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  writeFileSync,
} from 'node:fs';
import { basename } from 'node:path';
import { type Command, systemPath, until } from '../process.ts';
import { state } from './layout.ts';

/** The content of a file that may be gone by now, as any under /proc may. */
export function readIfThere(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

/** Tells a live process from a zombie, and from a later one with the same id. */
export function startTimeOf(pid: number): string | undefined {
  const stat = readIfThere(`/proc/${pid}/stat`);
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  // A leader is a zombie as soon as it exits, while its other threads may still hold the sockets.
  return fields[0] === 'Z' && fields[17] === '1' ? undefined : fields[19];
}

export function childOf(pid: number | undefined): number | undefined {
  return Number(readIfThere(`/proc/${pid}/task/${pid}/children`).split(' ')[0]) || undefined;
}

/** The machine's Node.js processes that have one of these arguments, whoever started them. */
export function nodeProcesses(...commands: string[]): number[] {
  const fits = (pid: number): boolean => {
    const [program = '', ...args] = readIfThere(`/proc/${pid}/cmdline`).split('\0');
    return basename(program) === 'node' && commands.some((command) => args.includes(command));
  };
  return readdirSync('/proc').map(Number).filter(Boolean).filter(fits);
}

export function signalIfThere(pid: number | undefined, signal: NodeJS.Signals): void {
  try {
    if (pid) process.kill(pid, signal);
  } catch (error) {
    if (!(error instanceof Error && 'code' in error && error.code === 'ESRCH')) throw error;
  }
}

/** A process that outlives whoever started it. Its record on disk lets any process find and end it. */
export class Daemon {
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }

  get pid(): number | undefined {
    const [pid, startTime] = readIfThere(state('daemons', this.name)).split(' ');
    return startTime && startTimeOf(Number(pid)) === startTime ? Number(pid) : undefined;
  }

  start([program = '', ...args]: Command, log: string): void {
    if (this.pid) throw new Error(`${this.name} is running already`);
    const output = openSync(log, 'a');
    const env = { PATH: systemPath };
    const child = spawn(program, args, { detached: true, cwd: '/', env, stdio: ['ignore', output, output] });
    closeSync(output);
    child.on('error', (error) => appendFileSync(log, `${error.message}\n`)).unref();
    this.adopt(child.pid);
  }

  adopt(pid: number | undefined): void {
    if (!pid) throw new Error(`${this.name} did not start`);
    mkdirSync(state('daemons'), { recursive: true });
    writeFileSync(state('daemons', this.name), `${pid} ${startTimeOf(pid)}`);
  }

  /**
   * Where the daemon only waits for a child, as `unshare` and `nsenter` do, the child is killed: the
   * daemon then exits once that child's whole PID namespace is gone.
   */
  async kill(): Promise<void> {
    const gone = () => {
      const { pid } = this;
      if (pid) signalIfThere(childOf(pid) ?? pid, 'SIGKILL');
      return !pid;
    };
    await until(`${this.name} to end`, gone, { interval: 20 });
  }
}
