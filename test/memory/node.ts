// The real engine, with the real default-route step and plugin providers, on a world in memory and a clock by hand.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { executedProviders } from '../../src/cni/executed/providers.ts';
import { Engine } from '../../src/engine/engine.ts';
import { Providers } from '../../src/engine/providers.ts';
import { defaultRouteStep } from '../../src/features/routes/default-route.ts';
import { Fault } from '../../src/model/fault.ts';
import { readNetworkConfig } from '../../src/model/network.ts';
import { NetworkVerbs } from '../../src/pods/gc-status.ts';
import { executedPrimary } from '../../src/pods/request.ts';
import { silentLog } from '../../src/runtime/log.ts';
import { fakeDriver, fakeJournal, fakePlugins, fakePodNetns, fakePool, World } from './world.ts';

export const pool = (...subnets) => ({ type: 'pool', subnets });

const PRIMARY = readNetworkConfig(
  { type: 'veth', address: '10.244.0.2/24', gateway: '10.244.0.1' },
  'podnet',
);
export const TUNED_MAC = '02:00:00:00:00:77';
const NETWORKS = {
  blue: { type: 'macvlan', ipam: pool('10.1.0.') },
  red: { type: 'bridge', ipam: pool('10.2.0.') },
  executed: { type: 'veth', ipam: pool('10.3.0.') },
  chained: {
    plugins: [
      { type: 'macvlan', ipam: pool('10.4.0.') },
      { type: 'tuning', mac: TUNED_MAC },
    ],
  },
  leased: { type: 'standalone', ipam: { type: 'dhcp' } },
  card: { type: 'card', device: 'vf0', ipam: pool('10.5.0.') },
  doomed: { plugins: [{ type: 'macvlan', ipam: pool('10.6.0.') }, { type: 'absent' }] },
};

export class FakeClock {
  #now = 0;
  #timers = new Set();
  now = () => this.#now;

  after(ms, callback) {
    const timer = { due: this.#now + ms, callback };
    this.#timers.add(timer);
    return () => this.#timers.delete(timer);
  }

  /** All work in memory is promises, so one turn of the event loop finishes what a timer began. */
  async advance(ms) {
    const end = this.#now + ms;
    for (;;) {
      await nextTurn();
      const [next] = [...this.#timers].filter(({ due }) => due <= end).toSorted((a, b) => a.due - b.due);
      this.#now = next?.due ?? end;
      if (!next) return;
      this.#timers.delete(next);
      next.callback();
    }
  }
}

/** `name@interface`, with more keys of a selection. */
export function entry(text, rest = {}) {
  const [name, link] = text.split('@');
  return { namespace: 'ns', name, interface: link, ...rest };
}

export class MemoryNode {
  world = new World();
  clock = new FakeClock();
  configs = new Map(Object.entries(NETWORKS));
  /** Each Pod's annotation, by its sandbox's ID. */
  annotations = new Map();
  outcomes = new Map();
  events = [];
  errors = [];
  pausedBy = undefined;
  /** The next agent has the API server's first lists once this resolves. */
  cachesSynced = undefined;
  /** Those of every NAD. */
  networkAnnotations = {};
  /** How long a probe waits on a silent wire. */
  probeMs = 0;
  /** The sandboxes that the runtime says are running, if it is asked. */
  runtimeHas = new Set();
  /** The agent dies before or after this many more halves of an effect. */
  crashIn = Infinity;
  /** Where it last died. */
  crashedAt = undefined;
  #options;

  /**
   * `steps(world, effect)` gives more steps, and `addressSources(agent)` more sources, which kill the agent by aborting it.
   * `delay()` is how many microtasks an effect waits.
   */
  constructor(options = {}) {
    this.#options = options;
  }

  static async start(options) {
    const node = new MemoryNode(options);
    await node.startAgent();
    return node;
  }

  network(name) {
    const config = this.configs.get(name);
    if (!config) return new Fault('NetworkNotFound', `there is no ${name}`);
    return {
      namespace: 'ns',
      name,
      config: readNetworkConfig(config, name),
      annotations: this.networkAnnotations,
    };
  }

  /** Ends the last agent wherever it is, and starts one on the journal. */
  async startAgent() {
    this.running?.abort();
    this.running = new AbortController();
    const { world, running } = this;
    const effect = this.#effects(running);
    const podNetns = fakePodNetns(
      world,
      effect,
      () => new Promise((resolve) => this.clock.after(this.probeMs, resolve)),
    );
    const leaseOf = ({ sandbox, interface: name }) =>
      engine
        .record(sandbox.id)
        .attachments.findLast(
          ({ spec, phase }) => spec.interface === name && ['adding', 'replugging'].includes(phase),
        ).lease;
    const plugins = fakePlugins(world, effect, leaseOf);
    const drivers = ['macvlan', 'bridge', 'card'].map((name) => ({
      ...fakeDriver(world, effect, name),
      grant: this.#options.grant,
      endsWithBoot: this.#options.endingWithBoot?.includes(name),
      overlapsClaims: name === 'macvlan',
    }));
    const native = {
      drivers: [...drivers, { ...fakeDriver(world, effect, 'standalone'), standalone: true }],
      sources: [
        { ...fakePool(world, effect), needsNoSync: this.#options.poolNeedsNoSync, leavesLinkAlone: true },
        ...(this.#options.addressSources?.(running) ?? []),
      ],
      guards: this.guards,
      steps: [defaultRouteStep(podNetns), ...(this.#options.steps?.(world, effect) ?? [])],
    };
    const annotation = async ({ id }) => {
      const entries = this.annotations
        .get(id)
        ?.map((selection) => ({ selection, network: this.network(selection.name) }));
      return entries && { entries, warnings: [] };
    };
    const engine = new Engine(
      {
        providers: new Providers(native, executedProviders(plugins, podNetns)),
        desiredState: [annotation, ...(this.#options.sources ?? [])],
        access: this.#options.access,
        cachesSynced: this.cachesSynced,
        repairPausedBy: () => this.pausedBy,
        sandboxedRuntime: async () => this.sandboxedRuntime,
        hasEnded: async ({ id }) => !this.runtimeHas.has(id),
        observer: {
          measure() {},
          notify: (_, { reason, message }) => this.events.push(`${reason}: ${message}`),
        },
        podNetns,
        deviceFiles: { read: async () => {}, write: async () => {}, remove: async () => {} },
        journal: fakeJournal(world, effect),
        bootId: world.bootId,
        idleGate: { during: (work) => work() },
        scheduler: this.#options.scheduler ?? { run: async (work) => work() },
        afterReply: this.#options.afterReply,
        clock: this.clock,
        log: {
          ...silentLog,
          error: (fields, message) => this.errors.push(`${message}: ${fields.cause ?? fields.err}`),
        },
        signal: running.signal,
      },
      world.records(),
    );
    engine.onReconciled((outcome) => this.outcomes.set(outcome.record.key, outcome));
    this.engine = engine;
    this.verbs = new NetworkVerbs(engine, plugins, silentLog);
    void engine.start();
    await this.idle();
  }

  /** A dead agent's calls never return. */
  #effects(running) {
    const point = async (where) => {
      for (let left = this.#options.delay?.() ?? 0; left > 0; left--) await Promise.resolve();
      if (!running.signal.aborted && --this.crashIn === 0) {
        this.crashedAt = where;
        running.abort();
      }
      if (running.signal.aborted) await new Promise(() => {});
    };
    return async (name, work) => {
      await this.world.hooks.get(name)?.();
      await point(`before ${name}`);
      if (running.signal.aborted) await new Promise(() => {});
      const outcome = work();
      this.world.trace.push(name);
      await point(`after ${name}`);
      return outcome;
    };
  }

  idle = () => this.clock.advance(0);

  /** Makes an effect fail until the returned function is called. */
  fail(name, error = new Fault('ApiUnavailable', 'no reply')) {
    this.world.hooks.set(name, () => Promise.reject(error));
    return () => this.world.hooks.delete(name);
  }

  /** Makes an effect wait until the returned function is called. */
  hold(name) {
    const gate = new AbortController();
    this.world.hooks.set(
      name,
      () => new Promise((resolve) => gate.signal.addEventListener('abort', resolve)),
    );
    return () => {
      this.world.hooks.delete(name);
      gate.abort();
    };
  }

  sandbox = (id) => ({
    id,
    netns: `/run/netns/${id}`,
    pod: { namespace: 'ns', name: id, uid: `uid-${id}` },
    args: [],
    runtimeNetwork: 'podnet',
  });
  primary = () => executedPrimary(PRIMARY, 'eth0');

  add(id, selections = [], start = {}) {
    const sandbox = this.sandbox(id);
    if (!this.world.namespaces.has(sandbox.netns)) this.world.addNamespace(sandbox.netns);
    this.annotations.set(id, selections);
    return this.engine.add({ key: id, origin: 'added', sandbox }, { spec: this.primary(), ...start });
  }

  edit(id, selections) {
    this.annotations.set(id, selections);
    this.engine.followEdit(id);
    return this.idle();
  }

  /** A runtime's GC, which lists these sandboxes. */
  gc(ids) {
    const valid = ids.map((containerID) => ({ containerID, ifname: 'eth0' }));
    return this.verbs.gcPods({
      config: { name: 'podnet', 'cni.dev/valid-attachments': valid },
      pluginFolders: [],
    });
  }

  link = (id, name) => this.world.linkNamed(`/run/netns/${id}`, name);
  links = (id) => [...this.world.namespaces.get(`/run/netns/${id}`).links.values()];
  problems = (id) => this.outcomes.get(id).problems.map(({ interface: name, reason }) => `${name} ${reason}`);

  defaultRoutes(id) {
    const netns = `/run/netns/${id}`;
    return this.world.namespaces
      .get(netns)
      .routes.map(({ index, gateway }) => `${this.world.link(netns, index).name} ${gateway}`);
  }

  loseLink(id, name) {
    this.world.deleteLink(`/run/netns/${id}`, this.link(id, name)?.index);
    this.engine.checkLinks(id);
    return this.idle();
  }
}

/** A Pod that Multus started, with Patchbay as the delegate for one interface. Returns what adopts it. */
export async function startUnderMultus(node, id) {
  const sandbox = node.sandbox(id);
  const { world } = node;
  const specOf = (selection) => ({
    interface: selection.interface,
    selection,
    network: node.network(selection.name),
  });
  const delegated = entry('red@a');
  world.addNamespace(sandbox.netns);
  const { index } = world.addLink(sandbox.netns, { name: 'eth0', addresses: ['10.244.0.2/24'] });
  world.namespaces.get(sandbox.netns).routes.push({ family: 4, index, gateway: '10.244.0.1', metric: 0 });
  world.pluginState.add(`veth ${id}/eth0`);
  node.annotations.set(id, [delegated]);
  await node.engine.add({ key: `${id}:a`, origin: 'delegate', sandbox }, { spec: specOf(delegated) });
  node.engine.checkLinks(`${id}:a`);
  return () =>
    node.engine.adopt({ key: id, origin: 'added', sandbox }, [
      { spec: node.primary() },
      { spec: specOf(delegated) },
    ]);
}
