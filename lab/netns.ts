// Throwaway network namespaces, read with `ip` and not with the code under test.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import * as z from 'zod';

const Details = z.record(z.string(), z.unknown());
const SeenLink = z.looseObject({
  ifindex: z.int(),
  ifname: z.string(),
  address: z.string().optional(),
  mtu: z.int(),
  flags: z.array(z.string()),
  master: z.string().optional(),
  linkinfo: z
    .object({ info_kind: z.string(), info_data: Details, info_slave_data: Details })
    .partial()
    .optional(),
  addr_info: z.array(z.looseObject({ local: z.string(), prefixlen: z.int(), scope: z.string() })),
});
export type SeenLink = z.infer<typeof SeenLink>;

/** Starts with only `lo`, and so with no route out. */
export class Netns implements Disposable {
  readonly name = `patchbay-test-${randomBytes(5).toString('hex')}`;
  readonly path = `/run/netns/${this.name}`;

  constructor() {
    execFileSync('ip', ['netns', 'add', this.name]);
    this.ip('link set lo up');
  }

  /** Runs `ip` commands, each split at its spaces. */
  ip(...commands: string[]): string {
    return execFileSync('ip', ['-n', this.name, '-batch', '-'], {
      input: commands.join('\n'),
      encoding: 'utf8',
    });
  }

  exec(command: readonly string[], options: { input?: string; env?: NodeJS.ProcessEnv } = {}): string {
    return execFileSync('ip', ['netns', 'exec', this.name, ...command], { ...options, encoding: 'utf8' });
  }

  links(): SeenLink[] {
    const output = execFileSync('ip', ['-n', this.name, '-j', '-d', 'address'], { encoding: 'utf8' });
    return z.array(SeenLink).parse(JSON.parse(output));
  }

  link(name: string): SeenLink | undefined {
    return this.links().find(({ ifname }) => ifname === name);
  }

  /** With prefix lengths; link-local addresses left out. */
  addresses(name: string): string[] {
    const all = this.link(name)?.addr_info ?? [];
    return all.filter(({ scope }) => scope !== 'link').map(({ local, prefixlen }) => `${local}/${prefixlen}`);
  }

  /** The main table's, as `ip` prints them, in the order that the kernel prefers them. */
  routes(family: 4 | 6): string[] {
    const output = execFileSync('ip', ['-n', this.name, `-${family}`, '-o', 'route'], { encoding: 'utf8' });
    return output
      .split('\n')
      .map((line) => line.trim())
      .filter((line) => line !== '' && !line.startsWith('fe80:'));
  }

  /** Whether one echo request is answered. */
  reaches(address: string): boolean {
    return spawnSync('ip', ['netns', 'exec', this.name, 'ping', '-c1', '-W2', address]).status === 0;
  }

  /** Resolves once tcpdump listens. `packets` gives its text for the next `count` that match. */
  capture(link: string, filter: string, count: number): Promise<{ packets: Promise<string> }> {
    const tcpdump = [
      'timeout',
      '20',
      'tcpdump',
      '-nevl',
      '--immediate-mode',
      '-i',
      link,
      '-c',
      String(count),
      filter,
    ];
    const child = spawn('ip', ['netns', 'exec', this.name, ...tcpdump]);
    let text = '';
    let log = '';
    child.stdout.on('data', (chunk) => (text += String(chunk)));
    const packets = new Promise<string>((resolve) => child.on('close', () => resolve(text)));
    return new Promise((resolve, reject) => {
      child.stderr.on('data', (chunk) => {
        log += String(chunk);
        if (log.includes('listening on')) resolve({ packets });
      });
      child.on('close', () => reject(new Error(`tcpdump ended before it listened: ${log}`)));
    });
  }

  /** Repeatable. The kernel ends the namespace once nothing holds it. */
  delete(): void {
    if (existsSync(this.path)) execFileSync('ip', ['netns', 'delete', this.name]);
  }

  [Symbol.dispose](): void {
    this.delete();
  }
}
