import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { withdrawOwnConfig } from '../cni/config-folder.ts';
import { endLeftoverPlugins, Executor, hostMountNamespace } from '../cni/exec.ts';
import { executedWorkers } from '../cni/executed/workers.ts';
import { PluginRunner } from '../cni/plugin-runner.ts';
import { type CniHandler, isServed, serveCni } from '../cni/server.ts';
import { installShim, servedFolderIn } from '../cni/shim-install.ts';
import { drainSpool } from '../cni/spool.ts';
import type { Engine } from '../engine/engine.ts';
import { Workers } from '../engine/workers.ts';
import { uninstallReason } from '../kube/daemon-set.ts';
import { launch } from '../linux/spawn.ts';
import { Fault, messageOf } from '../model/fault.ts';
import { cniHandler } from '../pods/cni-handler.ts';
import { delegatedSpec } from '../pods/delegate/spec.ts';
import { delegateVerbs } from '../pods/delegate/verbs.ts';
import { NetworkVerbs } from '../pods/gc-status.ts';
import { Meters, publishPendingCleanup, sampleAttachments } from '../pods/metrics.ts';
import { followKernel } from '../pods/triggers.ts';
import { openLog } from '../runtime/json-log.ts';
import { Metrics } from '../runtime/metrics.ts';
import { serveMonitor } from '../runtime/monitor.ts';
import { sampleProcess } from '../runtime/process-metrics.ts';
import { Scheduler } from '../runtime/scheduler.ts';
import { type AgentContext, openContext } from './context.ts';
import { openEngine } from './engine.ts';
import { loadNodeHalves } from './features.ts';
import type { AgentOptions } from './options.ts';
import { publishAgentStatus, startPods, startWatches, type Watches } from './pods.ts';

/** How long new Pods wait for the journal's unfinished work. A device that is not yet back stays reserved after that. */
const REPLAY_MS = 1500;
/** How long calls under way get when the agent stops. The journal covers those that take longer. */
const DRAIN_MS = 5000;

function installPlugins({ options, log }: AgentContext, shimSource: string, spool: string): PluginRunner {
  const { cniBinDir, runDir } = options;
  const ended = endLeftoverPlugins(runDir);
  if (ended > 0) log.warn({ processes: ended }, 'ended plugins that the last agent left running');
  const shim = installShim(shimSource, { bin: cniBinDir, run: runDir, spool });
  const executor = new Executor({ launch, shim, mark: runDir, mountNamespace: hostMountNamespace() });
  return new PluginRunner(executor, { plugins: [cniBinDir], served: servedFolderIn(cniBinDir) });
}

/** Joins the features, the engine and the CNI verbs. `takeOver` writes Patchbay's CNI config, or removes it in delegate mode. */
async function assemble(
  context: AgentContext,
  watches: Watches,
  plugins: PluginRunner,
  scheduler: Scheduler,
): Promise<{ engine: Engine; handle: CniHandler; takeOver: () => void }> {
  const { options, kube, host, nodes, podNetns, publisher, metrics, log, signal } = context;
  const { networks, podDevices, annotated } = watches;
  const halves = await loadNodeHalves(context);
  const workers = new Workers(
    {
      drivers: halves.flatMap(({ drivers }) => drivers),
      sources: halves.flatMap(({ sources }) => sources),
      steps: halves.flatMap(({ steps }) => steps),
    },
    executedWorkers(plugins, podNetns),
  );
  const desiredState = annotated ? [annotated.resolver.defaultNetworks, annotated.resolver.annotation] : [];
  const meters = new Meters(metrics);
  const engine = await openEngine(context, watches, { workers, desiredState, meters, scheduler });
  for (const half of halves) await half.start?.(engine);

  const networkVerbs = new NetworkVerbs(engine, plugins, log);
  const pods = startPods(context, watches, { engine, plugins, networkVerbs, halves });
  if (!pods) publishAgentStatus(context);
  followKernel(engine, { host, nodes, log, signal });
  publishPendingCleanup(engine, publisher, metrics);
  sampleAttachments(engine, metrics);
  const serveDelegate = delegateVerbs({
    engine,
    workers,
    networkVerbs,
    specOf: (request) => delegatedSpec({ kube, networks, podDevices }, request),
  });
  const servedFolder = servedFolderIn(options.cniBinDir);
  return {
    engine,
    handle: cniHandler({ engine, servePod: pods?.serve, serveDelegate, servedFolder, meters, log }),
    takeOver: () => (pods ? pods.folder.serve() : withdrawOwnConfig(options.cniConfDir)),
  };
}

/** Removes Patchbay's CNI config if no agent will follow this one. Otherwise it stays, so that new Pods wait for the next. */
async function handBackIfLast(
  { kube, nodes, namespace, options, log }: AgentContext,
  { annotated }: Watches,
): Promise<void> {
  const pod = annotated?.pods.get({ namespace, name: options.podName ?? '' });
  const cause = await uninstallReason(kube, pod, nodes.get({ name: options.nodeName }));
  if (cause === undefined) return;
  withdrawOwnConfig(options.cniConfDir);
  log.info({ cause }, 'handed the node back to its previous CNI');
}

/** Serves until the signal is aborted. */
export async function runAgent(
  options: AgentOptions,
  shimSource: string,
  signal: AbortSignal,
): Promise<void> {
  const socket = join(options.runDir, 'cni.sock');
  const spool = join(options.stateDir, 'spool');
  if (await isServed(socket))
    throw new Fault('InvalidConfig', `another agent serves ${socket}; stop that one first`);
  for (const folder of [options.runDir, spool]) mkdirSync(folder, { recursive: true, mode: 0o700 });
  const log = openLog(options.logLevel);
  const metrics = new Metrics(log);
  const context = await openContext({ options, log, signal, metrics });
  sampleProcess(metrics);
  context.kube.expose(metrics);

  const watches = startWatches(context);
  const scheduler = new Scheduler();
  const { engine, handle, takeOver } = await assemble(
    context,
    watches,
    installPlugins(context, shimSource, spool),
    scheduler,
  );
  await Promise.race([
    Promise.all([drainSpool(spool, handle, { log, signal }), engine.start()]),
    sleep(REPLAY_MS),
  ]);
  const server = await serveCni(socket, handle, scheduler);
  takeOver();
  if (options.metricsAddress) {
    // Pods' networks matter more than their metrics.
    await serveMonitor({ address: options.metricsAddress, metrics, isReady: () => !signal.aborted }).catch(
      (error: unknown) => log.error({ cause: messageOf(error) }, 'cannot serve metrics and probes'),
    );
  }
  log.info({ node: options.nodeName, mode: options.mode, sandboxes: engine.records().length }, 'serving');

  if (!signal.aborted) await once(signal, 'abort');
  await Promise.race([Promise.all([handBackIfLast(context, watches), server.close()]), sleep(DRAIN_MS)]);
}
