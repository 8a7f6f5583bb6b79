import { describe, expect, test } from 'vitest';
import { expectConsistent } from '../../test/memory/consistency.ts';
import { entry, MemoryNode, pool, TUNED_MAC } from '../../test/memory/node.ts';
import { count, isDone, nodeWith } from '../../test/memory/steps.ts';
import { Fault } from '../model/fault.ts';

describe('an ADD', () => {
  test('attaches all or nothing', async () => {
    const node = await MemoryNode.start();
    await expect(node.add('web', [entry('blue@a'), entry('doomed@b'), entry('red@c')])).rejects.toThrow(
      'b (ns/doomed): plugin "absent"',
    );
    expect(node.links('web')).toEqual([]);
    expectConsistent(node, []);
  });

  test('is answered before its outcome is heard, which is still heard once and in its turn', async () => {
    const waiting = [];
    const node = await MemoryNode.start({ afterReply: (work) => waiting.push(work) });
    const heard = [];
    node.engine.onReconciled(({ record }) => heard.push(record.deleted ? 'DEL' : 'ADD'));
    await node.add('web', [entry('blue@a')]);
    expect(heard).toEqual([]);
    await node.engine.delete('web');
    for (const work of waiting) work();
    expect(heard).toEqual(['ADD', 'DEL']);
  });

  test('that may start without the API server gets the rest once that is back', async () => {
    const node = await MemoryNode.start();
    const recover = node.fail('claim');
    await node.add('web', [entry('blue@a')], {
      canFallBackToPrimary: ({ reason }) => reason === 'ApiUnavailable',
    });
    await node.idle();
    expect([node.links('web').length, node.problems('web')]).toEqual([1, ['a ApiUnavailable']]);
    recover();
    await node.clock.advance(10_000);
    expectConsistent(node, ['web']);
  });

  test('has no effect when the journal cannot be written', async () => {
    const node = await MemoryNode.start();
    node.fail('journal intent', new Fault('JournalFailed', 'full'));
    await expect(node.add('web', [entry('blue@a')])).rejects.toMatchObject({ reason: 'JournalFailed' });
    expect(node.world.trace.filter((name) => /ADD|DEL|claim|link/.test(name))).toEqual([]);
  });

  test("answers without the primary's default route where another link has taken that", async () => {
    const node = await MemoryNode.start();
    expect((await node.add('plain', [entry('blue@a')])).routes).toEqual([{ dst: '0.0.0.0/0' }]);
    expect((await node.add('routed', [entry('blue@a', { defaultRoute: [] })])).routes).toEqual([]);
  });

  test('gets the entries of every source, and an unknown source changes nothing', async () => {
    let extra = { entries: [], warnings: [] };
    const node = await MemoryNode.start({ sources: [async () => extra] });
    extra = { entries: [{ selection: entry('red@claimed'), network: node.network('red') }], warnings: [] };
    await node.add('web', [entry('blue@a')]);
    extra = undefined;
    await node.edit('web', []);
    expect([node.links('web').map(({ name }) => name), node.outcomes.get('web').complete]).toEqual([
      ['eth0', 'a', 'claimed'],
      false,
    ]);
  });
});

describe('GC', () => {
  test("does not wait for a Pod that is busy, and holds up no other Pod's DEL or ADD", async () => {
    const node = await nodeWith([entry('chained@a')]);
    await node.add('busy');
    await node.add('leaving');
    node.hold('veth ADD');
    await node.edit('busy', [entry('executed@a')]);
    const finish = node.hold('chained GC');
    const collected = node.gc(['web', 'busy', 'leaving']);
    await node.idle();
    await node.edit('web', [entry('chained@a'), entry('blue@b')]);
    expect([await isDone(node, node.engine.delete('leaving')), node.link('web', 'b')?.up]).toEqual([
      true,
      true,
    ]);
    finish();
    expect(await isDone(node, collected)).toBe(true);
  });

  test('never takes an attachment for garbage that is added while the plugin sweeps', async () => {
    const node = await nodeWith([entry('chained@a')]);
    const finish = node.hold('chained GC');
    const collected = node.gc(['web']);
    await node.idle();
    await node.edit('web', [entry('chained@a'), entry('chained@b')]);
    finish();
    await collected;
    await node.idle();
    expectConsistent(node, ['web']);
  });

  test("finishes beside the adoption of a delegate's sandbox", async () => {
    const node = await nodeWith([entry('chained@a')]);
    const sandbox = node.sandbox('old');
    const spec = { interface: 'a', selection: entry('red@a'), network: node.network('red') };
    node.world.addNamespace(sandbox.netns);
    await node.engine.add({ key: 'old:a', origin: 'delegate', sandbox }, { spec });
    const resume = node.hold('journal progress');
    const adopted = node.engine.adopt({ key: 'old', origin: 'found', sandbox }, [{ spec }]);
    await node.idle();
    const collected = node.gc(['web', 'old']);
    await node.idle();
    resume();
    expect(await isDone(node, Promise.all([adopted, collected, node.engine.delete('web')]))).toBe(true);
    expect(node.world.records().map(({ key }) => key)).toEqual(['old']);
    expect(node.outcomes.get('old:a').ended).toBe(true);
  });
});

test('neighbours are told the MAC that the link has after the whole chain', async () => {
  const node = await nodeWith([entry('chained@a')]);
  await node.clock.advance(1000);
  expect(node.world.trace.filter((name) => name.startsWith('announce'))).toEqual([`announce ${TUNED_MAC}`]);
});

test('neighbours are told that MAC also where a plugin gave the addresses and probing is off', async () => {
  const node = await MemoryNode.start();
  node.networkAnnotations = { 'patchbay.dev/probe-addresses': 'false' };
  const tuning = { type: 'tuning', mac: TUNED_MAC };
  node.configs.set('tuned', { plugins: [node.configs.get('executed'), tuning] });
  await node.add('web', [entry('tuned@a')]);
  expect(node.world.trace.filter((name) => name.startsWith('announce'))).toEqual([`announce ${TUNED_MAC}`]);
});

test.for([
  { networks: ['blue@a'], poolNeedsNoSync: true, write: 'journal background' },
  { networks: ['blue@a'], poolNeedsNoSync: false, write: 'journal intent' },
  { networks: ['red@a'], poolNeedsNoSync: true, write: 'journal intent' },
  { networks: ['chained@a'], poolNeedsNoSync: true, write: 'journal intent' },
])(
  'only what needs no record after a reboot goes ahead of the disk: %o',
  async ({ networks, write, ...options }) => {
    const node = await MemoryNode.start({ ...options, endingWithBoot: ['macvlan'] });
    await node.add('web', []);
    node.world.trace.length = 0;
    await node.edit(
      'web',
      networks.map((text) => entry(text)),
    );
    expect(node.world.trace.slice(0, 2)).toEqual([write, 'claim']);
  },
);

test("a delegate's claim waits for the disk, since nothing would free it while its Pod lives", async () => {
  const node = await MemoryNode.start({ poolNeedsNoSync: true, endingWithBoot: ['macvlan'] });
  const sandbox = node.sandbox('web');
  node.world.addNamespace(sandbox.netns);
  const spec = { interface: 'a', selection: entry('blue@a'), network: node.network('blue') };
  await node.engine.add({ key: 'web:a', origin: 'delegate', sandbox }, { spec });
  expect(node.world.trace.slice(0, 2)).toEqual(['journal intent', 'claim']);
});

test('the default route moves between links with no gap, and never by way of the primary', async () => {
  const node = await nodeWith([entry('blue@a', { defaultRoute: [] }), entry('executed@b')]);
  const seen = new Set();
  for (const name of ['add default route', 'remove default route', 'journal intent', 'release'])
    node.world.hooks.set(name, () => seen.add(node.defaultRoutes('web').join(' and ')));
  await node.edit('web', [entry('blue@a'), entry('executed@b', { defaultRoute: [] })]);
  expect([...seen]).toEqual(['a 10.1.0.1', 'a 10.1.0.1 and b 10.3.0.1', 'b 10.3.0.1']);
  expect([count(node, 'veth DEL'), count(node, 'set mtu')]).toEqual([0, 0]);
});

test("a NAD's edit reaches a Pod only when asked, and one that fails leaves it ready and outdated", async () => {
  const node = await nodeWith([entry('blue@a')]);
  const outdated = () => node.outcomes.get('web').outdated.map((one) => one.interface);
  node.configs.set('blue', { type: 'macvlan', mtu: 1400, ipam: pool('10.1.0.') });
  await node.edit('web', [entry('blue@a')]);
  expect([outdated(), node.link('web', 'a').mtu]).toEqual([['a'], 1500]);
  const recover = node.fail('claim');
  expect(await node.engine.liveUpdate('web', 'ns/blue')).toMatchObject({ interface: 'a' });
  recover();
  await node.clock.advance(600_000);
  expect([outdated(), node.problems('web'), node.link('web', 'a').mtu]).toEqual([['a'], [], 1500]);
  expect([await node.engine.liveUpdate('web', 'ns/blue'), outdated()]).toEqual([undefined, []]);
  expectConsistent(node, ['web']);
});

test('a device serves one attachment, and goes to the next once it is back', async () => {
  const node = await nodeWith([entry('card@a')]);
  await node.add('next');
  await node.edit('next', [entry('card@a')]);
  expect(node.outcomes.get('next').problems[0].message).toBe('vf0 is in use by ns/web a');
  await node.engine.delete('web');
  await node.clock.advance(10_000);
  expectConsistent(node, ['next']);
});

test('a sandbox is found by its Pod and its claims for as long as it has them', async () => {
  const node = await nodeWith([entry('blue@a')]);
  const { engine } = node;
  const found = () =>
    [engine.recordsOf('web'), engine.recordsOfPod('uid-web'), engine.recordsClaiming('10.1.0.20/24')].map(
      ({ length }) => length,
    );
  expect(found()).toEqual([1, 1, 1]);
  await node.edit('web', []);
  expect(found()).toEqual([1, 1, 0]);
  await engine.delete('web');
  expect(found()).toEqual([0, 0, 0]);
});

test('only the sandboxes from before an edit of a network are outdated by it', async () => {
  const node = await nodeWith([entry('blue@a'), entry('blue@b'), entry('red@c')]);
  const others = (name) => node.engine.recordsOutdatedBy(node.network(name)).map(({ key }) => key);
  node.configs.set('blue', { ipam: pool('10.1.0.'), type: 'macvlan' });
  expect(others('blue')).toEqual([]);
  node.configs.set('blue', { type: 'macvlan', ipam: pool('10.9.0.') });
  await node.add('later', [entry('blue@a')]);
  expect([others('blue'), others('red')]).toEqual([['web'], []]);
  await node.startAgent();
  expect(others('blue')).toEqual(['web']);
  await node.edit('web', [entry('red@c')]);
  expect(others('blue')).toEqual([]);
});

test('under Kata nothing is changed or repaired, and each refused entry says so', async () => {
  const node = await MemoryNode.start();
  node.sandboxedRuntime = 'Kata';
  await node.add('web', [entry('blue@a'), entry('card@b')]);
  await node.idle();
  node.world.trace.length = 0;
  await node.loseLink('web', 'b');
  await node.edit('web', [entry('card@b'), entry('red@c')]);
  expect([node.world.trace, node.problems('web')]).toEqual([
    [],
    ['a SandboxedRuntime', 'c SandboxedRuntime'],
  ]);
  await node.engine.delete('web');
  expectConsistent(node, []);
});

test('work is stuck when one call never returns, and not while calls keep failing', async () => {
  const node = await nodeWith([]);
  const recover = node.fail('claim');
  await node.edit('web', [entry('blue@a')]);
  await node.clock.advance(3_600_000);
  expect(node.engine.stuck()).toBeUndefined();
  recover();
  node.hold('create link');
  await node.clock.advance(590_000);
  expect(node.engine.stuck()).toBeUndefined();
  await node.clock.advance(30_000);
  expect(node.engine.stuck()?.key).toBe('web');
});

test("a default route of one family leaves the other family's as the Pod has it", async () => {
  const node = await MemoryNode.start();
  node.configs.set('six', { type: 'macvlan', ipam: pool('fd00::') });
  const six = entry('six@s', { defaultRoute: [] });
  await node.add('web', [six]);
  node.world.namespaces.get('/run/netns/web').routes.find(({ family }) => family === 6).gateway = 'fd00::99';
  await node.edit('web', [six, entry('blue@a', { defaultRoute: [] })]);
  expect(node.defaultRoutes('web')).toEqual(['s fd00::99', 'a 10.1.0.1']);
});

test("a replug claims addresses again only after a plugin's DEL, which may have freed them", async () => {
  const node = await nodeWith([entry('blue@a')]);
  await node.edit('web', [entry('executed@a')]);
  expect(count(node, 'restore')).toBe(0);
  await node.edit('web', [entry('blue@a')]);
  expect(count(node, 'restore')).toBe(1);
});

test('the old addresses are released only once the record without them is synced', async () => {
  const node = await nodeWith([entry('blue@a')]);
  let synced;
  node.world.hooks.set(
    'release',
    () => (synced = JSON.parse(node.world.journal.get('web').synced).attachments),
  );
  await node.edit('web', [entry('red@a')]);
  expect(synced.map(({ phase, spec }) => `${phase} ${spec.network.name}`)).toEqual([
    'attached podnet',
    'releasing blue',
    'attached red',
  ]);
});

test("a device's return is journaled before another Pod can take it", async () => {
  const node = await nodeWith([entry('card@a')]);
  let phases;
  node.world.hooks.set(
    'release',
    () => (phases = node.world.records()[0].attachments.map(({ phase }) => phase)),
  );
  await node.edit('web', []);
  expect(phases).toEqual(['attached', 'releasing']);
});

test('claims that keep failing in an outage leave one release pending, not one for each try', async () => {
  const node = await nodeWith([]);
  for (const effect of ['claim', 'release']) node.fail(effect);
  await node.edit('web', [entry('blue@a')]);
  await node.clock.advance(120_000);
  expect(node.engine.record('web').attachments.map(({ phase }) => phase)).toEqual(['attached', 'releasing']);
});

test('an entry is refused whose name a link of the Pod has, and all are past the limit of 64', async () => {
  const node = await nodeWith([]);
  const own = node.world.addLink('/run/netns/web', { name: 'a' });
  await node.edit('web', [entry('blue@a')]);
  expect([node.problems('web'), node.link('web', 'a')]).toEqual([['a InterfaceInUse'], own]);
  await node.edit(
    'web',
    Array.from({ length: 65 }, (_, at) => entry(`blue@n${at}`)),
  );
  expect([node.problems('web'), node.links('web').length]).toEqual([['undefined LimitExceeded'], 2]);
});

describe('a link that is lost', () => {
  test.for(['blue', 'executed'])('fails CHECK, and waits for a pause to end: %s', async (network) => {
    const node = await MemoryNode.start();
    node.pausedBy = 'an annotation';
    await node.add('web', [entry(`${network}@a`)]);
    expect(node.world.records()[0].pausedBy).toBe('an annotation');
    const { mac, addresses } = node.link('web', 'a');
    await node.engine.verify('web');
    await node.loseLink('web', 'a');
    await expect(node.engine.verify('web')).rejects.toMatchObject({ reason: 'LinkNotFound' });
    expect([node.problems('web'), node.outcomes.get('web').present.length]).toEqual([['a RepairPaused'], 1]);
    node.pausedBy = undefined;
    await node.loseLink('web', 'a');
    expect(node.link('web', 'a')).toMatchObject({ mac, addresses });
  });
});

describe('an executed plugin', () => {
  test("that is hot-plugged has its default route ranked behind the Pod's", async () => {
    const node = await nodeWith([]);
    node.configs.set('greedy', { type: 'veth', address: '10.8.0.2/24', gateway: '10.8.0.1' });
    await node.edit('web', [entry('greedy@a')]);
    expect(node.world.namespaces.get('/run/netns/web').routes).toMatchObject([
      { gateway: '10.244.0.1', metric: 0 },
      { gateway: '10.8.0.1', metric: 1 },
    ]);
  });

  test('does not leave its link behind where the Pod has given that name to another', async () => {
    const node = await nodeWith([entry('executed@a')]);
    node.link('web', 'a').name = 'a-nic';
    node.world.addLink('/run/netns/web', { name: 'a' });
    await node.edit('web', []);
    expect(node.link('web', 'a-nic')).toBeUndefined();
  });
});

describe('a sandbox whose namespace cannot be found', () => {
  test('is left alone for as long as the runtime has it', async () => {
    const node = await nodeWith([entry('blue@a')]);
    node.runtimeHas.add('web');
    node.world.namespaces.clear();
    await node.edit('web', [entry('blue@a')]);
    expect([node.world.claims.size, node.errors[0]]).toEqual([
      1,
      expect.stringContaining('the runtime still has this sandbox'),
    ]);
    node.runtimeHas.clear();
    await node.clock.advance(10_000);
    expect([node.world.claims.size, node.world.records()]).toEqual([0, []]);
  });

  test('has its late teardown kept out of the next namespace with its path and inode', async () => {
    const node = await nodeWith([entry('blue@a')]);
    const namespace = node.world.namespaces.get('/run/netns/web');
    const recover = node.fail('delete link');
    node.world.namespaces.clear();
    await node.engine.delete('web');
    node.world.namespaces.set('/run/netns/web', namespace);
    recover();
    await node.clock.advance(10_000);
    expect([node.world.records(), node.link('web', 'a')?.up]).toEqual([[], true]);
  });
});

test('an interface that only gains the default route keeps its address from the others of its change', async () => {
  const node = await nodeWith([entry('red@b', { defaultRoute: [] }), entry('blue@d')]);
  const addressesOf = (name) => node.links('web').find((link) => link.name === name).addresses;
  const own = addressesOf('d');
  await node.edit('web', [entry('blue@b'), entry('blue@d', { defaultRoute: [] })]);
  expect(addressesOf('d')).toEqual(own);
  expect(addressesOf('b')).not.toEqual(own);
  expectConsistent(node, ['web']);
});

test('an interface that is changed in place keeps its address from the others of its change', async () => {
  const node = await nodeWith([entry('red@b', { defaultRoute: [] }), entry('blue@d')]);
  const addressesOf = (name) => node.links('web').find((link) => link.name === name).addresses;
  const own = addressesOf('d');
  await node.edit('web', [entry('blue@b'), entry('blue@d', { defaultRoute: [], mac: '02:00:00:00:00:0d' })]);
  expect(addressesOf('d')).toEqual(own);
  expectConsistent(node, ['web']);
});
