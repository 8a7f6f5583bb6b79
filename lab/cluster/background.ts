import { type ChildProcess, spawn } from 'node:child_process';
import { type Command, type Outcome, until } from '../process.ts';
import { childOf, signalIfThere } from './daemon.ts';

/** A command that runs beside a test, such as a capture or a server. Disposing of it kills it. */
export class Background implements AsyncDisposable {
  stdout = '';
  stderr = '';
  readonly exited: Promise<Outcome>;
  readonly #child: ChildProcess;

  /** `command` must start with an `nsenter` that enters a PID namespace, and so forks. */
  constructor([program = '', ...args]: Command, stdin?: string | Uint8Array) {
    const child = spawn(program, args);
    child.stdout.setEncoding('utf8').on('data', (text: string) => (this.stdout += text));
    child.stderr.setEncoding('utf8').on('data', (text: string) => (this.stderr += text));
    child.stdin.on('error', () => {}).end(stdin);
    this.#child = child;
    this.exited = new Promise((resolve, reject) => {
      child.on('error', reject);
      child.on('close', (code) => resolve({ code: code ?? -1, stdout: this.stdout, stderr: this.stderr }));
    });
  }

  /** The command's process id on this machine. */
  get pid(): number | undefined {
    return childOf(this.#child.pid);
  }

  /** Waits until either stream has shown `text`. */
  async printed(text: string | RegExp): Promise<void> {
    await until(`the output ${String(text)}`, () => {
      const output = this.stdout + this.stderr;
      if (typeof text === 'string' ? output.includes(text) : text.test(output)) return true;
      throw new Error(output);
    });
  }

  async stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<Outcome> {
    const ended = () => this.#child.exitCode !== null || this.#child.signalCode !== null;
    await until('the command to start', () => ended() || this.pid, { interval: 5 });
    if (!ended()) signalIfThere(this.pid, signal);
    return this.exited;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop('SIGKILL');
  }
}
