// The shim and the exec step against a real socket and real processes, with no agent behind them.
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  statSync,
  renameSync,
  writeFileSync,
} from 'node:fs';
import { open as openFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { DRIVER } from '../../src/features/dra/settings.ts';
import { kubeletCheckpoint } from '../memory/dra.ts';
import { attempt, run } from '../../lab/process.ts';
import { compileShim } from '../../scripts/shim.ts';
import { endLeftoverPlugins, Executor } from '../../src/cni/exec.ts';
import { launch } from '../../src/linux/spawn.ts';
import { serveCni } from '../../src/cni/server.ts';
import { Scheduler } from '../../src/runtime/scheduler.ts';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { NETWORKS } from '../../lab/cluster/pod.ts';
import { ANNOTATIONS_CAPABILITY } from '../../lab/cni-chain.ts';
import { decodeRequest } from '../../src/cni/protocol.ts';
import { RuntimeProcess } from '../../src/cni/runtime-process.ts';
import { CNI_VERSIONS } from '../../src/model/cni-version.ts';
import { installShim } from '../../src/cni/shim-install.ts';
import { drainSpool } from '../../src/cni/spool.ts';
import { silentLog } from '../../src/runtime/log.ts';

const root = mkdtempSync(join(tmpdir(), 'shim-'));
const folders = { bin: join(root, 'bin'), run: root, state: root, spool: join(root, 'spool') };
const built = join(root, `shim/patchbay-${process.arch}`);
const [shim, socket] = [join(folders.bin, 'patchbay'), join(root, 'cni.sock')];

beforeAll(() => {
  mkdirSync(join(root, 'shim'));
  compileShim(root);
  mkdirSync(folders.spool);
  installShim(built, folders);
});
afterAll(() => rmSync(root, { recursive: true }));

async function call(command, stdin = '{"cniVersion":"1.0.0"}', id = 'abc') {
  const env = [
    `CNI_COMMAND=${command}`,
    `CNI_CONTAINERID=${id}`,
    'CNI_NETNS=/n',
    'CNI_IFNAME=eth0',
    'CNI_ARGS=A=b;K8S_POD_NAMESPACE=shop;K8S_POD_UID=u-1;C=d',
  ];
  const { code, stdout } = await attempt(['env', ...env, shim], { stdin });
  return { exit: code, ...JSON.parse(stdout || '{}') };
}

const configWith = (annotations) =>
  JSON.stringify({
    cniVersion: '1.0.0',
    prevResult: {},
    runtimeConfig: { [ANNOTATIONS_CAPABILITY]: annotations },
  });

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

  test('answers VERSION, STATUS and GC with the agent down, and fails CHECK', async () => {
    expect((await call('VERSION')).supportedVersions).toEqual(CNI_VERSIONS);
    expect([await call('STATUS'), await call('GC')]).toEqual([{ exit: 0 }, { exit: 0 }]);
    expect(await call('CHECK')).toMatchObject({ exit: 1, code: 11 });
  });

  test('gives up on an agent that hangs: ADD asks for a retry, and the other verbs succeed', async () => {
    const hung = createServer({ allowHalfOpen: true, pauseOnConnect: true }).listen(socket);
    onTestFinished(() => {
      hung.close();
      for (const name of readdirSync(folders.spool)) rmSync(join(folders.spool, name));
    });
    const replies = await Promise.all(['STATUS', 'GC', 'DEL', 'ADD'].map((command) => call(command)));
    expect(replies).toMatchObject([{ exit: 0 }, { exit: 0 }, { exit: 0 }, { exit: 1, code: 11 }]);
    expect(readdirSync(folders.spool)).toHaveLength(1);
  });

  test('waits for an agent that is slow and alive, except with a DEL', async () => {
    let answered;
    const later = new Promise((resolve) => (answered = resolve));
    await serve(() => later.then(() => ({ served: true })));
    onTestFinished(() => readdirSync(folders.spool).forEach((name) => rmSync(join(folders.spool, name))));
    const slow = call('GC');
    expect([await call('DEL'), readdirSync(folders.spool).length]).toEqual([{ exit: 0 }, 1]);
    answered();
    expect(await slow).toEqual({ exit: 0, served: true });
  });

  test('never fails a DEL: not with a full spool, a huge annotation, nonsense or a refusal', async () => {
    renameSync(folders.spool, `${folders.spool}.off`);
    writeFileSync(folders.spool, '');
    onTestFinished(() => {
      rmSync(folders.spool);
      renameSync(`${folders.spool}.off`, folders.spool);
    });
    for (const stdin of ['{}', 'nonsense', 'x'.repeat(5 * 1024 * 1024)])
      expect(await call('DEL', stdin)).toEqual({ exit: 0 });
    const heard = [];
    await serve(async ({ config }) => {
      heard.push(config.runtimeConfig);
      throw new Error('no');
    });
    expect(await call('DEL', configWith({ big: '\x01'.repeat(256 * 1024) }))).toEqual({ exit: 0 });
    expect(heard).toEqual([{ [ANNOTATIONS_CAPABILITY]: {} }]);
  });

  describe('with a Pod that asks for nothing', () => {
    const started = join(root, 'started/plain.add');

    test('echoes the result byte for byte with no agent, and leaves a note that a DEL withdraws', async () => {
      const result = '{ "ips" : [], "odd": 1e3, "big": 18446744073709551615 }';
      const annotations = { note: `"${NETWORKS}":"blue"`, big: '\x01'.repeat(256 * 1024) };
      const stdin = configWith(annotations).replace('"prevResult":{}', `"prevResult":${result}`);
      const env = { CNI_COMMAND: 'ADD', CNI_CONTAINERID: 'plain', CNI_NETNS: '/n', CNI_IFNAME: 'eth0' };
      expect(await attempt([shim], { stdin, env })).toMatchObject({ code: 0, stdout: result });
      expect(decodeRequest(readFileSync(started))).toMatchObject({
        containerId: 'plain',
        config: { prevResult: { odd: 1000 } },
      });
      await serve(async () => undefined);
      await call('DEL', '{}', 'plain');
      expect(existsSync(started)).toBe(false);
    });

    test.for([
      ['no annotation', {}, undefined, false],
      ['an empty list', { [NETWORKS]: ' [] ' }, undefined, false],
      ['a network', { [NETWORKS]: 'blue' }, undefined, true],
      ['a default network of its own', { 'v1.multus-cni.io/default-network': 'blue' }, undefined, true],
      ['a runtime that gives no annotations', undefined, undefined, true],
      ["the cluster's default networks", {}, 'patchbay/1\nkube-system\nshopping\n', true],
      ['an exemption from those', {}, 'patchbay/1\nkube-system\nshop\n', false],
    ])('and %s, asks the agent: $3', async ([, annotations, defaults, asked]) => {
      await serve(async () => ({ asked: true }));
      if (defaults) writeFileSync(join(root, 'default-networks'), defaults);
      onTestFinished(() => rmSync(join(root, 'default-networks'), { force: true }));
      expect(await call('ADD', configWith(annotations), 'plain')).toEqual(
        asked ? { exit: 0, asked } : { exit: 0 },
      );
    });

    test.for([
      ["another namespace's claim", 'shopping', 'holders', { 'u-1': DRIVER }, false],
      ["another Pod's claim", 'shop', 'holders', { 'u-2': DRIVER }, false],
      ['a claim for only a GPU', 'shop', 'holders', { 'u-0': DRIVER, 'u-1': 'gpu', 'u-2': DRIVER }, false],
      ['a claim of its own', 'shop', 'holders', { 'u-2': 'gpu', 'u-1': DRIVER }, true],
      ['a claim whose holders cannot be read', 'shop', 'absent', {}, true],
      ['a claim whose holders are not known', 'shop', '', {}, true],
    ])('and %s, asks the agent: $4', async ([, namespace, file, holders, asked]) => {
      await serve(async () => ({ asked: true }));
      mkdirSync(join(root, 'claimed'));
      onTestFinished(() => rmSync(join(root, 'claimed'), { recursive: true }));
      writeFileSync(join(root, 'claimed', namespace), `patchbay/1\n${file && join(root, file)}`);
      writeFileSync(
        join(root, 'holders'),
        kubeletCheckpoint(Object.entries(holders).map(([pod, driver]) => ({ pod, driver }))),
      );
      expect(await call('ADD', configWith({}), 'plain')).toEqual(asked ? { exit: 0, asked } : { exit: 0 });
    });
  });

  test('has ADD wait for an agent that comes back, and can be replaced while it waits', async () => {
    const waiting = call('ADD');
    // Opening its file for writing, to see whether that is busy, could keep it from starting.
    const isRunning = async () =>
      (await attempt(['sh', '-c', 'readlink /proc/[0-9]*/exe'])).stdout.includes(`${realpathSync(shim)}\n`);
    await expect.poll(isRunning).toBe(true);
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

  test('keeps a DEL also where the state folder was wiped', async () => {
    const [bin, state] = [join(root, 'other-bin'), join(root, 'wiped')];
    installShim(built, { bin, run: root, state });
    const env = { CNI_COMMAND: 'DEL', CNI_CONTAINERID: 'abc', CNI_IFNAME: 'eth0' };
    expect(await attempt([join(bin, 'patchbay')], { stdin: '{}', env })).toMatchObject({ code: 0 });
    expect(readdirSync(join(state, 'spool'))).toEqual([expect.stringMatching(/\.del$/)]);
  });
});

describe('an executed plugin', () => {
  const runtime = new RuntimeProcess(join(root, 'runtime.json'), process.pid);

  function execute(type, script, options = {}) {
    if (script) writeFileSync(join(folders.bin, type), `#!/bin/sh\n${script}`, { mode: 0o755 });
    const executor = new Executor({ launch, shim, mark: root, runtime, ...options });
    return executor.run({
      type,
      folders: [join(root, 'none'), folders.bin],
      env: { CNI_COMMAND: 'ADD' },
      config: {},
      network: 'blue',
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

  test('may print 1 MiB, and not a byte more', async () => {
    const printing = (bytes) => execute('wordy', `printf '%${bytes}s' '{}'`);
    expect(await printing(1024 * 1024)).toEqual({});
    await expect(printing(1024 * 1024 + 1)).rejects.toThrow('limit of 1 MiB');
  });

  test('is killed at its time limit, with its children', async () => {
    await expect(execute('slow', hang('slow.pid'), { timeoutMs: 4000 })).rejects.toThrow(
      'killed at the limit of 4 s',
    );
    await expect.poll(() => isAlive(childIn('slow.pid'))).toBe(false);
  });

  test("inherits no descriptor and none of the agent's ignored signals", async () => {
    const script = `printf '{"open": "%s", "ignored": "%s"}' "$(ls -m /proc/self/fd)" "$(grep SigIgn /proc/self/status | cut -f2)"`;
    const { open, ignored } = await execute('curious', script);
    expect([open, BigInt(`0x${ignored}`) & 0x7fffffffn]).toEqual(['0, 1, 2, 3', 0n]);
  });

  test('that hangs gets 6 processes for a verb and 8 for ADD and DEL, and holds up no other network of its type', async () => {
    const [started, fifo] = [join(root, 'hanging'), join(root, 'fifo')];
    mkdirSync(started);
    await run(['mkfifo', fifo]);
    const script = `#!/bin/sh\n[ -n "$HANG" -a -e ${fifo} ] || exit 0\nexec 3< ${fifo}\ntouch ${started}/$$\ncat <&3`;
    writeFileSync(join(folders.bin, 'shared'), script, { mode: 0o755 });
    const executor = new Executor({ launch, shim, mark: root, runtime });
    const many = (network, CNI_COMMAND, HANG = '') =>
      Promise.all(
        Array.from({ length: 10 }, () =>
          executor.run({
            type: 'shared',
            network,
            folders: [folders.bin],
            env: { CNI_COMMAND, HANG },
            config: {},
          }),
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

  test("does not run in the mount namespace of a process that only has the runtime's ID", async () => {
    const other = spawn('unshare', ['--mount', 'sh', '-c', 'echo; exec sleep 600']);
    onTestFinished(() => other.kill());
    await once(other.stdout, 'data');
    const started = readFileSync(`/proc/${other.pid}/stat`, 'utf8').split(' ')[21];
    const namespaceFor = (caller) => {
      new RuntimeProcess(join(root, 'known.json')).note({ caller });
      return new RuntimeProcess(join(root, 'known.json'), process.pid).environment().mountNamespace;
    };
    expect(namespaceFor(`${other.pid}:${started}`)).toBe(`/proc/${other.pid}/ns/mnt`);
    expect(namespaceFor(`${other.pid}:${started - 1}`)).toBeUndefined();
  });

  test('is ended by the next agent, unlike a helper that a finished call left', async () => {
    await execute('helped', `setsid sleep 600 > /dev/null 2>&1 & echo $! > ${join(root, 'helper.pid')}`);
    onTestFinished(() => void process.kill(Number(childIn('helper.pid'))));
    const running = execute('left', hang('left.pid')).catch((error) => error.message);
    // A process shows no environment while it executes another program.
    await expect.poll(() => readFileSync(`/proc/${childIn('left.pid')}/stat`, 'utf8')).toContain('(sleep) S');
    expect(endLeftoverPlugins(`${root}-of-another-agent`)).toBe(0);
    expect(endLeftoverPlugins(root)).toBe(2);
    await expect.poll(() => isAlive(childIn('left.pid'))).toBe(false);
    expect(isAlive(childIn('helper.pid'))).toBe(true);
    expect(await running).toContain('SIGKILL');
  });
});
