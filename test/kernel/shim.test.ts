// The shim and the exec step against a real socket and real processes, with no agent behind them.
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { open as openFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { attempt, run } from '../../lab/process.ts';
import { endLeftoverPlugins, Executor } from '../../src/cni/exec.ts';
import { launch } from '../../src/linux/spawn.ts';
import { serveCni } from '../../src/cni/server.ts';
import { Scheduler } from '../../src/runtime/scheduler.ts';
import { installShim } from '../../src/cni/shim-install.ts';
import { drainSpool } from '../../src/cni/spool.ts';
import { silentLog } from '../../src/runtime/log.ts';

const root = mkdtempSync(join(tmpdir(), 'shim-'));
const folders = { bin: join(root, 'bin'), run: root, spool: join(root, 'spool') };
const [built, shim, socket] = [join(root, 'built'), join(folders.bin, 'patchbay'), join(root, 'cni.sock')];

beforeAll(async () => {
  await run(['cc', '-static', '-o', built, join(import.meta.dirname, '../../shim/shim.c')]);
  mkdirSync(folders.spool);
  installShim(built, folders);
});
afterAll(() => rmSync(root, { recursive: true }));

async function call(command, stdin = '{"cniVersion":"1.0.0"}', id = 'abc') {
  const env = [`CNI_COMMAND=${command}`, `CNI_CONTAINERID=${id}`, 'CNI_NETNS=/n', 'CNI_IFNAME=eth0'];
  const { code, stdout } = await attempt(['env', ...env, shim], { stdin });
  return { exit: code, ...JSON.parse(stdout || '{}') };
}

async function serve(handle) {
  const server = await serveCni(socket, handle, new Scheduler());
  onTestFinished(() => server.close());
}

const isAlive = (pid) =>
  readdirSync('/proc').includes(pid) && !readFileSync(`/proc/${pid}/stat`, 'utf8').includes(') Z ');

describe('the shim', () => {
  test("carries a call and its answer over a socket that is root's alone", async () => {
    await serve(async ({ containerId, config }) => ({ containerId, text: config.text }));
    expect(statSync(socket)).toMatchObject({ uid: 0, mode: 0o140600 });
    expect(await call('ADD', '{"text":"ü\\u0000"}')).toEqual({ exit: 0, containerId: 'abc', text: 'ü\0' });
  });

  test.each([
    ['over 1 MiB', `{"a":"${'x'.repeat(1024 * 1024)}"}`, 'abc', 7, '1 MiB'],
    ['nested too deep', `${'{"a":'.repeat(65)}1${'}'.repeat(65)}`, 'abc', 7, '64 levels'],
    ['that is not JSON', '{', 'abc', 6, 'not valid JSON'],
    ['of an unknown version', '{"cniVersion":"2.0.0"}', 'abc', 1, 'is not one of'],
    ['with a path for a container ID', '{}', '../x', 4, 'CNI_CONTAINERID'],
  ])('refuses a request %s, and says so', async (_, stdin, id, code, words) => {
    await serve(async () => ({}));
    expect(await call('ADD', stdin, id)).toMatchObject({
      exit: 1,
      code,
      msg: expect.stringContaining(words),
    });
  });

  test('answers VERSION and CHECK with the agent down, and fails STATUS only after five minutes of that', async () => {
    expect((await call('VERSION')).supportedVersions).toEqual([
      '0.1.0',
      '0.2.0',
      '0.3.0',
      '0.3.1',
      '0.4.0',
      '1.0.0',
      '1.1.0',
    ]);
    expect(await call('STATUS')).toEqual({ exit: 0 });
    utimesSync(join(root, 'away'), 0, Date.now() / 1000 - 301);
    expect(await call('STATUS')).toMatchObject({ exit: 1, code: 50 });
    expect(await call('CHECK')).toMatchObject({ exit: 1, code: 11 });
  });

  test('has ADD wait for an agent that comes back, and can be replaced while it waits', async () => {
    const waiting = call('ADD');
    await expect
      .poll(() => attempt(['sh', '-c', `: >> ${shim}`]).then(({ stderr }) => stderr))
      .toContain('busy');
    writeFileSync(`${built}2`, Buffer.concat([readFileSync(built), Buffer.from('the next release')]));
    installShim(`${built}2`, folders);
    await serve(async () => ({ served: true }));
    expect(await waiting).toEqual({ exit: 0, served: true });
    expect(readFileSync(shim, 'latin1')).toMatch(/the next release$/);
  });

  test('keeps a DEL for an agent that is unreachable, which retries it until it succeeds', async () => {
    expect(await call('DEL')).toEqual({ exit: 0 });
    writeFileSync(join(folders.spool, 'torn.del'), 'patch');
    const stop = new AbortController();
    onTestFinished(() => stop.abort());
    const tries = [];
    const handle = async ({ containerId }) => {
      if (tries.push(containerId) === 1) throw new Error('not yet');
    };
    await drainSpool(folders.spool, handle, { log: silentLog, signal: stop.signal });
    await expect.poll(() => readdirSync(folders.spool)).toEqual(['torn.del.damaged']);
    await call('DEL', '{}', 'late');
    await expect.poll(() => tries).toEqual(['abc', 'abc', 'late']);
  });
});

describe('an executed plugin', () => {
  function execute(type, script, options = {}) {
    if (script) writeFileSync(join(folders.bin, type), `#!/bin/sh\n${script}`, { mode: 0o755 });
    const executor = new Executor({ launch, shim, mark: root, ...options });
    return executor.run({
      type,
      folders: [join(root, 'none'), folders.bin],
      env: { CNI_COMMAND: 'ADD' },
      config: {},
      cleared: options.cleared,
    });
  }
  const hang = (file) => `sleep 600 & echo $! > ${join(root, file)}; wait`;
  const childIn = (file) => readFileSync(join(root, file), 'utf8').trim();

  test.each([
    ['absent', undefined, /plugin "absent" is not in .*\/bin; install it/],
    [
      'refusing',
      `printf '%s' '{"code":7,"msg":"bad \\u001b[2J","details":"why"}'; exit 1`,
      String.raw`failed: bad \u001b[2J; why`,
    ],
    ['crashing', 'echo panic >&2; exit 2', 'ended with 2: panic'],
    ['babbling', 'echo hello', 'printed no result'],
    ['flooding', 'yes', 'more than the limit of 1 MiB'],
  ])('that is %s gives a clear error', async (type, script, message) => {
    await expect(execute(type, script)).rejects.toThrow(message);
  });

  test('is killed at its time limit, with its children', async () => {
    await expect(execute('slow', hang('slow.pid'), { timeoutMs: 2000 })).rejects.toThrow(
      'killed at the limit of 2 s',
    );
    await expect.poll(() => isAlive(childIn('slow.pid'))).toBe(false);
  });

  test("inherits no descriptor and none of the agent's ignored signals", async () => {
    const script = `printf '{"open": "%s", "ignored": "%s"}' "$(ls -m /proc/self/fd)" "$(grep SigIgn /proc/self/status | cut -f2)"`;
    const { open, ignored } = await execute('curious', script);
    expect([open, BigInt(`0x${ignored}`) & 0x7fffffffn]).toEqual(['0, 1, 2, 3', 0n]);
  });

  test('never gets its config if the journal cannot be written', async () => {
    const cleared = Promise.reject(new Error('the disk is full'));
    await expect(execute('early', `cat > ${join(root, 'config')}`, { cleared })).rejects.toThrow(
      'the disk is full',
    );
    expect(existsSync(join(root, 'config')) ? childIn('config') : '').toBe('');
  });

  test('that hangs gets 6 processes for a verb and 8 for ADD and DEL, and holds up nothing else', async () => {
    const [started, fifo] = [join(root, 'started'), join(root, 'fifo')];
    mkdirSync(started);
    await run(['mkfifo', fifo]);
    const script = `#!/bin/sh\n[ -n "$HANG" -a -e ${fifo} ] || exit 0\nexec 3< ${fifo}\ntouch ${started}/$$\ncat <&3`;
    for (const type of ['stuck', 'other']) writeFileSync(join(folders.bin, type), script, { mode: 0o755 });
    const executor = new Executor({ launch, shim, mark: root });
    const many = (type, CNI_COMMAND, HANG = '') =>
      Promise.all(
        Array.from({ length: 10 }, () =>
          executor.run({ type, folders: [folders.bin], env: { CNI_COMMAND, HANG }, config: {} }),
        ),
      );
    const holder = await openFile(fifo, 'r+');
    const hung = [many('stuck', 'DEL', 'yes'), many('stuck', 'CHECK', 'yes')];
    await expect.poll(() => readdirSync(started)).toHaveLength(12);
    await Promise.all([many('other', 'DEL'), many('stuck', 'ADD')]);
    expect(readdirSync(started)).toHaveLength(12);
    hung.push(many('stuck', 'ADD', 'yes'));
    await expect.poll(() => readdirSync(started)).toHaveLength(14);
    await Promise.all([many('other', 'ADD'), many('stuck', 'STATUS')]);
    expect(readdirSync(started)).toHaveLength(14);
    rmSync(fifo);
    await holder.close();
    await Promise.all(hung);
  });

  test('is ended by the next agent', async () => {
    const running = execute('left', hang('left.pid')).catch((error) => error.message);
    await expect.poll(() => isAlive(childIn('left.pid'))).toBe(true);
    expect(endLeftoverPlugins(`${root}-of-another-agent`)).toBe(0);
    await expect.poll(() => (endLeftoverPlugins(root), isAlive(childIn('left.pid')))).toBe(false);
    expect(await running).toContain('SIGKILL');
  });
});
