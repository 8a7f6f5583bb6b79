import { spawn } from 'node:child_process';
import { accessSync, constants } from 'node:fs';
import { join } from 'node:path';

export type Command = readonly string[];

export interface RunOptions {
  readonly stdin?: string | Uint8Array;
  /** Added to this process's environment. */
  readonly env?: Readonly<Record<string, string | undefined>>;
  readonly cwd?: string;
  readonly signal?: AbortSignal;
}

export interface Outcome {
  /** The exit status, or -1 after a signal. */
  readonly code: number;
  readonly stdout: string;
  readonly stderr: string;
}

/** Runs a command to its end, whatever its exit status. */
export function attempt([program = '', ...args]: Command, options: RunOptions = {}): Promise<Outcome> {
  return new Promise((resolve, reject) => {
    const { cwd, signal } = options;
    const child = spawn(program, args, { cwd, signal, env: { ...process.env, ...options.env } });
    let stdout = '';
    let stderr = '';
    child.stdout.setEncoding('utf8').on('data', (text: string) => (stdout += text));
    child.stderr.setEncoding('utf8').on('data', (text: string) => (stderr += text));
    child.on('error', reject).on('close', (code) => resolve({ code: code ?? -1, stdout, stderr }));
    // A command may exit without reading its input; its status tells the story.
    child.stdin.on('error', () => {}).end(options.stdin);
  });
}

/** The standard output of a command that succeeded; otherwise throws with all that it printed. */
export function outputOf(command: Command, { code, stdout, stderr }: Outcome): string {
  if (code !== 0) throw new Error(`${command.join(' ')} exited with ${code}\n${stderr}${stdout}`.trim());
  return stdout;
}

export async function run(command: Command, options: RunOptions = {}): Promise<string> {
  return outputOf(command, await attempt(command, options));
}

export const systemPath = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

export function findProgram(name: string): string | undefined {
  const candidates = `${process.env['PATH']}:${systemPath}`.split(':').map((folder) => join(folder, name));
  return candidates.find((path) => {
    try {
      accessSync(path, constants.X_OK);
      return true;
    } catch {
      return false;
    }
  });
}

export const isRoot = () => process.getuid?.() === 0;
