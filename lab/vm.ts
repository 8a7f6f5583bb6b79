// A small Linux guest under QEMU, in a network namespace of the lab, for live migrations.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { readIfThere } from './cluster/daemon.ts';
import { trustJson } from './cluster/shell.ts';
import { ensureImage } from './guest/image.ts';
import { type Command, run, until } from './process.ts';

/** Counts in memory, so a guest that had started afresh would show it. */
const INIT = `#!/bin/busybox sh
count=0
while :; do count=$((count + 1)); echo "tick $count;"; /bin/busybox usleep 100000; done
`;

/** The command line of the guest, with its files in `folder`. */
export async function prepareVm(folder: string): Promise<Command> {
  const { root, release } = await ensureImage();
  const stage = join(folder, 'initramfs');
  mkdirSync(stage);
  cpSync(join(root, 'usr/bin/busybox'), join(stage, 'bin/busybox'));
  writeFileSync(join(stage, 'init'), INIT, { mode: 0o755 });
  await run(['sh', '-c', 'find . | bin/busybox cpio -o -H newc > ../initramfs.cpio'], { cwd: stage });
  const libraries = join(root, 'usr/lib/x86_64-linux-gnu');
  return [
    [
      join(libraries, 'ld-linux-x86-64.so.2'),
      '--library-path',
      libraries,
      join(root, 'usr/bin/qemu-system-x86_64'),
    ],
    ['-L', join(root, 'usr/share/qemu'), '-L', join(root, 'usr/share/seabios')],
    ['-nodefaults', '-no-reboot', '-display', 'none', '-accel', 'tcg', '-m', '192', '-qmp', 'stdio'],
    ['-kernel', join(root, `boot/vmlinuz-${release}`), '-initrd', join(folder, 'initramfs.cpio')],
    ['-append', 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests'],
  ].flat();
}

interface Reply {
  readonly id?: number;
  readonly return?: unknown;
  readonly error?: { readonly desc: string };
}

/** One QEMU process. It ends when it is disposed of, or when this process dies. */
export class Vm implements AsyncDisposable {
  readonly #qemu: ChildProcessWithoutNullStreams;
  readonly #ended: Promise<unknown>;
  readonly #console: string;
  readonly #replies = new Map<number | undefined, Reply>();
  #calls = 0;
  #stderr = '';

  /** With `incoming`, it waits for a guest instead of booting one. */
  constructor(command: Command, place: { inNetns: Command; console: string; incoming?: boolean }) {
    const own = ['-serial', `file:${place.console}`, ...(place.incoming ? ['-incoming', 'defer'] : [])];
    this.#console = place.console;
    this.#qemu = spawn('setpriv', ['--pdeathsig=KILL', ...place.inNetns, ...command, ...own]);
    this.#ended = once(this.#qemu, 'close');
    this.#qemu.stderr.on('data', (chunk) => (this.#stderr += String(chunk)));
    createInterface(this.#qemu.stdout).on('line', (line) => {
      const reply = trustJson<Reply>(line);
      this.#replies.set(reply.id, reply);
    });
    this.#qemu.stdin.on('error', () => {}).write('{"execute": "qmp_capabilities"}\n');
  }

  /** The numbers that the guest has counted while it ran in this process. */
  ticks(): number[] {
    return [...readIfThere(this.#console).matchAll(/tick (\d+);/g)].map(([, count]) => Number(count));
  }

  /** Returns once the guest runs in `target`, which listens on `address`. Gives the bytes of memory sent. */
  async migrateTo(target: Vm, address: string): Promise<number> {
    const uri = `tcp:${address}:49152`;
    await target.#call('migrate-incoming', { uri });
    await this.#call('migrate', { uri });
    const outcome = await until('the migration to end', async () => {
      const state = await this.#call<{ status: string; ram: { transferred: number } }>('query-migrate');
      return ['completed', 'failed'].includes(state.status) && state;
    });
    if (outcome.status === 'failed') throw new Error(`The migration failed: ${JSON.stringify(outcome)}`);
    return outcome.ram.transferred;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#qemu.kill('SIGKILL');
    await this.#ended;
  }

  async #call<T>(execute: string, values?: object): Promise<T> {
    const id = ++this.#calls;
    this.#qemu.stdin.write(`${JSON.stringify({ execute, arguments: values, id })}\n`);
    await until(`QEMU to answer ${execute}`, () => this.#replies.has(id) || this.#qemu.exitCode !== null);
    const reply = this.#replies.get(id);
    if (!reply || reply.error)
      throw new Error(`QEMU refused ${execute}: ${reply?.error?.desc ?? this.#stderr}`);
    return trustJson<T>(JSON.stringify(reply.return));
  }
}
