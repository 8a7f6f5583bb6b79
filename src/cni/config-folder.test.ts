import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { copyingChainer, istio, linkerd } from '../../test/memory/chainers.ts';
import { silentLog } from '../runtime/log.ts';
import { ConfigFolder, withdrawOwnConfig } from './config-folder.ts';
import { OWN_CONFIG } from './own-config.ts';

const PRIMARY = { cniVersion: '1.0.0', name: 'podnet', plugins: [{ type: 'bridge' }] };

function folderWith(files = { '10-podnet.conflist': PRIMARY }) {
  const path = mkdtempSync(join(tmpdir(), 'net.d-'));
  onTestFinished(() => rmSync(path, { recursive: true }));
  const folder = {
    path,
    names: () =>
      readdirSync(path)
        .filter((name) => name.includes('.conf'))
        .toSorted(),
    read: (name) => JSON.parse(readFileSync(join(path, name), 'utf8')),
    write: (name, list) => writeFileSync(join(path, name), JSON.stringify(list)),
    remove: (name) => rmSync(join(path, name)),
    /** An agent's look at the folder. A new one each time shows that the file alone carries what it must know. */
    look() {
      const running = new AbortController();
      const agent = new ConfigFolder(path, { log: silentLog, signal: running.signal, onBypass() {} });
      agent.serve();
      running.abort();
      return agent;
    },
    /** What the runtime runs. */
    chain: () => folder.read(folder.names()[0]).plugins.map(({ type }) => type),
  };
  for (const [name, list] of Object.entries(files)) folder.write(name, list);
  return folder;
}

test("the copy has the primary's name, versions and unknown keys, and never asks for CHECK", () => {
  const plugins = [{ type: 'calico', odd: [null], capabilities: { dns: true } }];
  const primary = {
    cniVersion: '1.0.0',
    cniVersions: ['1.1.0', '9.9.9'],
    name: 'k8s',
    vendor: { a: 1 },
    disableCheck: false,
    plugins,
  };
  const folder = folderWith({ '10-k8s.conflist': primary });
  folder.look();
  const capabilities = {
    'io.kubernetes.cri.pod-annotations': true,
    portMappings: true,
    bandwidth: true,
    dns: true,
  };
  expect(folder.read(OWN_CONFIG)).toEqual({
    ...primary,
    disableCheck: true,
    plugins: [...plugins, { type: 'patchbay', capabilities, origins: expect.anything() }],
  });
});

test('a single config becomes a list, and a list of drop-ins alone has them before Patchbay', () => {
  const single = { cniVersion: '0.3.1', name: 'flat', type: 'ptp' };
  const folder = folderWith({ '10-flat.conf': single });
  folder.look();
  expect(folder.read(OWN_CONFIG)).toMatchObject({
    cniVersion: '0.3.1',
    name: 'flat',
    plugins: [single, { type: 'patchbay' }],
  });
  mkdirSync(join(folder.path, 'parts'));
  folder.write('parts/1.conf', { type: 'bridge' });
  folder.write('05-parts.conflist', { cniVersion: '1.1.0', name: 'parts' });
  folder.look();
  expect([folder.chain(), folder.read(OWN_CONFIG).loadOnlyInlinedPlugins]).toEqual([
    ['bridge', 'patchbay'],
    true,
  ]);
});

test('a primary of an unknown version is left to the runtime, and named', () => {
  const folder = folderWith({
    '05-new.conflist': { ...PRIMARY, cniVersion: '2.0.0' },
    '10-old.conflist': PRIMARY,
  });
  expect([folder.look().problem, folder.names()[0]]).toEqual([
    expect.stringContaining('cniVersion of 05-new.conflist'),
    '05-new.conflist',
  ]);
});

test("release 0.1.0's config is replaced, and keeps what a mesh had appended", () => {
  const old = {
    cniVersion: '1.0.0',
    name: 'patchbay',
    plugins: [{ type: 'patchbay' }, { type: 'istio-cni' }],
  };
  const folder = folderWith({ [OWN_CONFIG]: old, '10-podnet.conflist': PRIMARY });
  folder.look();
  expect([folder.read(OWN_CONFIG).name, folder.chain()]).toEqual([
    'podnet',
    ['bridge', 'patchbay', 'istio-cni'],
  ]);
});

test("a second member of one of the primary's types stays beside it", () => {
  const folder = folderWith({
    '10-podnet.conflist': { ...PRIMARY, plugins: [{ type: 'bridge' }, { type: 'tuning', mtu: 1400 }] },
  });
  folder.look();
  const own = folder.read(OWN_CONFIG);
  folder.write(OWN_CONFIG, { ...own, plugins: [...own.plugins, { type: 'tuning', promisc: true }] });
  for (const _ of ['once', 'again']) folder.look();
  expect(folder.chain()).toEqual(['bridge', 'tuning', 'patchbay', 'tuning']);
});

describe.for(Object.entries({ 'istio-cni': istio, 'linkerd-cni': linkerd, copier: copyingChainer }))(
  '%s',
  ([type, chainer]) => {
    const ORDERS = ['P M', 'M P'].flatMap((installs) =>
      ['', ' M'].flatMap((restart) =>
        [' -M -P', ' -P -M', ' -P P -M -P'].map((ends) => installs + restart + ends),
      ),
    );

    test.for(ORDERS)('runs once while it is installed, and not after, in the order %s', async (order) => {
      const folder = folderWith();
      const mesh = chainer(folder, { type });
      const installed = new Set();
      const actions = {
        P: () => folder.look(),
        M: mesh.install,
        '-P': () => withdrawOwnConfig(folder.path, silentLog),
        '-M': mesh.uninstall,
      };
      for (const step of order.split(' ')) {
        await actions[step]();
        if (step.startsWith('-')) installed.delete(step.slice(1));
        else installed.add(step);
        const rounds = [];
        for (let round = 0; round < 3; round++) {
          if (installed.has('P')) folder.look();
          if (installed.has('M')) await mesh.watch();
          rounds.push(folder.read(folder.names()[0]));
        }
        expect(rounds[2], `no fight after ${step}`).toEqual(rounds[1]);
        const expected = [
          'bridge',
          ...(installed.has('M') ? [type] : []),
          ...(installed.has('P') ? ['patchbay'] : []),
        ];
        expect(folder.chain().toSorted(), `after ${step}`).toEqual(expected.toSorted());
      }
    });
  },
);

test("a member that a chainer's copy only inherited goes with its own source", async () => {
  const folder = folderWith();
  const mesh = istio(folder, { type: 'mesh' });
  const policy = copyingChainer(folder, { type: 'policy' });
  for (const step of [mesh.install, policy.install]) {
    folder.look();
    await step();
  }
  folder.look();
  expect(folder.chain()).toEqual(['bridge', 'patchbay', 'mesh', 'policy']);
  await mesh.uninstall();
  for (const _ of ['once', 'again']) folder.look();
  expect(folder.chain()).toEqual(['bridge', 'patchbay', 'policy']);
  withdrawOwnConfig(folder.path, silentLog);
  expect(folder.chain()).toEqual(['bridge', 'policy']);
});

test.for([
  ['loses a member', ['flannel', 'portmap'], ['flannel', 'portmap', 'patchbay', 'policy']],
  ['is another', ['calico'], ['calico', 'patchbay', 'policy']],
])("a chainer's copy brings nothing back when the primary %s", async ([, types, expected]) => {
  const listOf = (all) => ({ ...PRIMARY, plugins: all.map((type) => ({ type })) });
  const folder = folderWith({ '10-podnet.conflist': listOf(['flannel', 'portmap', 'mesh']) });
  const policy = copyingChainer(folder, { type: 'policy' });
  const restart = async () => (await policy.install(), folder.look());
  for (const _ of ['before Patchbay', 'after it']) await restart();
  folder.write('10-podnet.conflist', listOf(types));
  folder.look();
  expect(folder.chain()).toEqual(expected);
  for (const _ of ['once', 'again', 'and again']) await restart();
  expect(folder.chain()).toEqual(expected);
});

test.for([
  ['a comment', '05-old.conflist', `// disabled\n${JSON.stringify({ ...PRIMARY, name: 'old' })}`],
  ['a BOM', '05-old.conflist', `\uFEFF${JSON.stringify({ ...PRIMARY, name: 'old' })}\r\n`],
  ['the wrong extension', '05-old.conf', JSON.stringify({ ...PRIMARY, name: 'old' })],
])('a file with %s, which runtimes reject, is the primary only when it is alone', ([, name, text]) => {
  const folder = folderWith();
  writeFileSync(join(folder.path, name), text);
  expect(folder.look().own.name).toBe('podnet');
  folder.remove('10-podnet.conflist');
  expect(folder.look().own.name).toBe('old');
});

test('a link that the agent cannot follow is named, and no later file is taken in its place', () => {
  const folder = folderWith();
  symlinkSync(join(folder.path, 'elsewhere/calico'), join(folder.path, '05-calico.conflist'));
  expect([folder.look().problem, folder.names()[0]]).toEqual([
    expect.stringContaining('05-calico.conflist is a link'),
    '05-calico.conflist',
  ]);
});

test('where the only config is broken, the problem names the file and the place', () => {
  const folder = folderWith({});
  writeFileSync(join(folder.path, '10-a.conflist'), '{"name": "a",\n"plugins": [}');
  expect(folder.look().problem).toMatch(
    /no primary network; 10-a.conflist is skipped: not valid JSON.*line 2/,
  );
});
