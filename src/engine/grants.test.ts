import { expect, test } from 'vitest';
import { entry, MemoryNode, pool } from '../../test/memory/node.ts';
import { eventsOf } from '../../test/memory/steps.ts';
import { poolGrant } from '../features/sriov/pool.ts';
import { keyOf } from '../kube/resource.ts';
import { ALLOWED_NAMESPACES } from '../model/access.ts';
import { Fault } from '../model/fault.ts';
import { parseOrFault } from '../model/schema.ts';
import { Access } from '../pods/access.ts';
import { Networks } from '../pods/networks.ts';

const SHARED = entry('shared@net1', { namespace: 'infra' });
const CONFIG = JSON.stringify({ type: 'macvlan', ipam: pool('10.1.0.') });

/** The Pod `web` of the namespace `ns`, and a NAD of `infra`. `spec` is the PatchbayConfig's, if there is one. */
async function cluster(initial) {
  const state = { config: CONFIG, loaded: true, ...initial };
  const nad = ({ allowed, config }) => ({
    metadata: { ...SHARED, annotations: allowed === undefined ? {} : { [ALLOWED_NAMESPACES]: allowed } },
    spec: { config },
  });
  // `ahead` is what the API server has and the watches have not delivered yet.
  const served = async () => {
    if (state.unreachable) throw new Fault('ApiUnavailable', 'connection refused');
    return { ...state, ...state.ahead };
  };
  const kube = { get: async () => nad(await served()) };
  const nads = { get: (ref) => (state.config && keyOf(ref) === 'infra/shared' ? nad(state) : undefined) };
  const settings = {
    get loaded() {
      return state.loaded;
    },
    get exists() {
      return state.spec !== undefined;
    },
    isCurrent: async () => (await served()).spec === state.spec,
    read: (schema) => parseOrFault(schema, state.spec ?? {}, 'InvalidConfig'),
  };
  const networks = new Networks(kube, nads, settings);
  const access = new Access(networks, settings);
  const grant = () => (state.usesPool ? poolGrant(state.spec?.pools ?? [], 'fast', 'ns') : undefined);
  const unreadable = async () => {
    if (state.unreadable) throw new Fault('InvalidAnnotation', 'not valid JSON');
    return { entries: [], warnings: [] };
  };
  const node = await MemoryNode.start({ access, grant, sources: [unreadable] });
  node.network = () => networks.cached(SHARED);
  const names = () => node.links('web').map(({ name }) => name);
  const change = async (next) => {
    Object.assign(state, next);
    node.engine.wake('web', { resetBackoff: true });
    await node.idle();
    return names();
  };
  return { node, change, state };
}

async function attached(initial) {
  const made = await cluster(initial);
  await made.node.add('web', [SHARED]);
  return made;
}

const WITH = ['eth0', 'net1'];
const WITHOUT = ['eth0'];
const GLOBAL = { globalNamespaces: ['infra'] };
const POOLED = { allowed: '*', usesPool: true, spec: { pools: [{ name: 'fast', namespaces: ['ns'] }] } };

test("with no setting made, a Pod does not start on another namespace's network", async () => {
  const { node } = await cluster({});
  await expect(node.add('web', [SHARED])).rejects.toMatchObject({ reason: 'NotAllowed' });
  expect([node.links('web'), node.world.claims.size]).toEqual([[], 0]);
});

test.for([
  ['the annotation drops it', { allowed: 'ns' }, { allowed: 'other' }],
  ['the annotation goes', { allowed: 'ns' }, { allowed: undefined }],
  ['an open NAD gets an annotation', { spec: GLOBAL }, { allowed: '', spec: undefined }],
  ['globalNamespaces drops the NAD', { spec: GLOBAL }, { spec: {} }],
  ['isolation is turned on', { spec: { namespaceIsolation: false } }, { spec: {} }],
  ['a VF pool drops it', POOLED, { spec: { pools: [{ name: 'fast' }] } }],
  ['a VF pool is deleted', POOLED, { spec: {} }],
])(
  'a namespace loses its interface and address when %s, until it is granted again',
  async ([, before, after]) => {
    const { node, change } = await attached(before);
    expect(await change(after)).toEqual(WITHOUT);
    expect([node.problems('web'), node.world.claims.size]).toEqual([['net1 NotAllowed'], 0]);
    expect(await change({ allowed: undefined, ...before })).toEqual(WITH);
    expect(node.problems('web')).toEqual([]);
  },
);

test.for([
  ['the PatchbayConfig is missing', { spec: GLOBAL }, { spec: undefined }],
  ["a VF pool's PatchbayConfig is missing", POOLED, { spec: undefined }],
  ['the PatchbayConfig cannot be read', { spec: GLOBAL }, { spec: { globalNamespaces: 7 } }],
  ['the API server has not answered', { spec: GLOBAL }, { spec: {}, loaded: false }],
  ['the NAD is missing', { allowed: 'ns' }, { config: undefined }],
  ['the NAD cannot be read', { allowed: 'ns' }, { allowed: undefined, config: '{' }],
])('nothing is withdrawn while %s, also after a restart', async ([, before, after]) => {
  const { node, change } = await attached(before);
  expect(await change(after)).toEqual(WITH);
  await node.startAgent();
  expect([await change({}), node.problems('web')]).toEqual([WITH, []]);
});

test.for([
  ['NAD', { spec: GLOBAL }, { spec: {} }, { allowed: 'ns' }],
  ['PatchbayConfig', { allowed: 'ns', spec: {} }, { allowed: undefined }, { spec: GLOBAL }],
])('a grant that moved to the %s holds while that watch lags', async ([, before, removal, addition]) => {
  const { node, change } = await attached(before);
  expect(await change({ ...removal, ahead: addition })).toEqual(WITH);
  expect(await change({ ...addition, ahead: undefined })).toEqual(WITH);
  expect([node.problems('web'), eventsOf(node, 'NotAllowed')]).toEqual([[], []]);
});

test('a withdrawal waits for the API server, and follows by itself once that is back', async () => {
  const { node, change, state } = await attached({ allowed: 'ns' });
  expect(await change({ allowed: '', unreachable: true })).toEqual(WITH);
  state.unreachable = false;
  await node.clock.advance(10_000);
  await node.idle();
  expect(node.links('web').map(({ name }) => name)).toEqual(WITHOUT);
});

test('a grant that moved to the PatchbayConfig outlasts its deletion', async () => {
  const { change } = await attached({ allowed: 'ns', spec: GLOBAL });
  await change({ allowed: undefined });
  expect(await change({ spec: undefined })).toEqual(WITH);
});

test.for([
  ['breaking its annotation', (_, change) => change({ unreadable: true })],
  ['pausing repair', (node) => (node.pausedBy = 'the Pod')],
  ['running under Kata', (node) => (node.sandboxedRuntime = 'kata')],
  ['outliving the agent', (node) => node.startAgent()],
])('a Pod does not keep a withdrawn network by %s', async ([, prepare]) => {
  const { node, change } = await attached({ allowed: 'ns' });
  await prepare(node, change);
  expect(await change({ allowed: '' })).toEqual(WITHOUT);
  expect(eventsOf(node, 'NotAllowed')[0]).toContain('Remove net1 from infra/shared');
});

test('an adopted interface that is not allowed stays, until it has been allowed and that is withdrawn', async () => {
  const { node, change } = await cluster({});
  const sandbox = node.sandbox('web');
  node.world.addNamespace(sandbox.netns);
  for (const name of WITH) node.world.addLink(sandbox.netns, { name, addresses: [] });
  node.annotations.set('web', [SHARED]);
  const spec = { interface: 'net1', selection: SHARED, network: node.network() };
  await node.engine.adopt({ key: 'web', origin: 'added', sandbox }, [{ spec: node.primary() }, { spec }]);
  expect(await change({ allowed: 'other', spec: {} })).toEqual(WITH);
  expect(node.problems('web')).toEqual([]);
  await change({ allowed: 'ns' });
  expect(await change({ allowed: 'other' })).toEqual(WITHOUT);
});

test('a running Pod keeps a default network that the setting drops, and loses one that its NAD closes', async () => {
  const { node, change } = await cluster({ spec: { defaultNetworks: ['infra/shared'] } });
  const plain = node.sandbox('web');
  node.sandbox = () => ({ ...plain, defaultNetworks: [SHARED] });
  await node.add('web', [SHARED]);
  expect(await change({ spec: {} })).toEqual(WITH);
  expect(await change({ allowed: 'other' })).toEqual(WITHOUT);
});

test('a network that replaced the primary one stays, and the Pod says that it is no longer allowed', async () => {
  const { node, change } = await cluster({
    allowed: 'ns',
    config: '{"type": "veth", "address": "10.7.0.2/24"}',
  });
  const spec = { interface: 'eth0', selection: SHARED, network: node.network(), primary: true };
  await node.add('web', [], { spec });
  expect([await change({ allowed: '' }), node.problems('web')]).toEqual([WITHOUT, ['eth0 NotAllowed']]);
});

test("a device's holder is not named to a Pod of another namespace", async () => {
  const node = await MemoryNode.start();
  await node.add('web', [entry('card@a')]);
  const sandbox = { ...node.sandbox('guest'), pod: { namespace: 'other', name: 'guest', uid: 'guest' } };
  node.sandbox = () => sandbox;
  await expect(node.add('guest', [entry('card@a')])).rejects.toThrow(/vf0 is in use by another Pod$/);
});

test("a delegate's interface is withdrawn too", async () => {
  const { node, change } = await cluster({ allowed: 'ns' });
  const sandbox = node.sandbox('web');
  node.world.addNamespace(sandbox.netns);
  const spec = { interface: 'net1', selection: SHARED, network: node.network() };
  await node.engine.add({ key: 'web', origin: 'delegate', sandbox }, { spec });
  expect([await change({}), await change({ allowed: '' }), node.engine.records()]).toEqual([
    ['net1'],
    [],
    [],
  ]);
});
