import { once } from 'node:events';
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { withdrawOwnConfig } from '../cni/config-folder.ts';
import { deviceFiles } from '../cni/device-files.ts';
import { endLeftoverPlugins, Executor, hostMountNamespace } from '../cni/exec.ts';
import { PluginRunner } from '../cni/plugin-runner.ts';
import { isServed, serveCni } from '../cni/server.ts';
import { installShim, servedFolderIn } from '../cni/shim-install.ts';
import { drainSpool } from '../cni/spool.ts';
import { Engine } from '../engine/engine.ts';
import { Journal } from '../engine/journal/journal.ts';
import type { Parts } from '../engine/parts.ts';
import { nodeSubject } from '../kube/events.ts';
import { openLog } from '../runtime/json-log.ts';
import { serveMonitor } from '../runtime/monitor.ts';
import { sampleProcess } from '../runtime/process-metrics.ts';
import { Scheduler } from '../runtime/scheduler.ts';
import { loadNodeHalves } from './features.ts';
import { linuxPodNetns } from '../linux/pod-netns.ts';
import { launch } from '../linux/spawn.ts';
import { Fault, messageOf } from '../model/fault.ts';
import { Metrics } from '../runtime/metrics.ts';
import { cniHandler } from '../pods/dispatch.ts';
import { Meters, podMetrics } from '../pods/metrics.ts';
import { publishOwed } from '../pods/owed.ts';
import { clusterSurroundings } from '../pods/surroundings.ts';
import { followKernel } from '../pods/triggers.ts';
import { type AgentContext, openContext } from './context.ts';
import type { AgentOptions } from './options.ts';
import { handBackIfLast, servePods, startWatches } from './pods.ts';

/** How long new Pods wait for what the journal owes. A device that is still owed stays reserved after that. */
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

async function restoreEngine(
  context: AgentContext,
  parts: Omit<Parts, 'journal' | 'bootId' | 'log' | 'signal'>,
): Promise<Engine> {
  const { options, log, signal, events } = context;
  const journal = new Journal(join(options.stateDir, 'journal'));
  const { records, damaged } = await journal.load();
  for (const { file, cause } of damaged) {
    const message = `a journal record is damaged (${cause}) and was set aside as ${file}; recreate its Pod`;
    log.error({ file }, message);
    events.record(nodeSubject(options.nodeName), { type: 'Warning', reason: 'JournalDamaged', message });
  }
  const bootId = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
  return new Engine({ ...parts, journal, bootId, log, signal }, records);
}

/** Serves until the signal is aborted. Where another agent follows, Patchbay's CNI config stays, so that new Pods wait for it. */
export async function runAgent(
  options: AgentOptions,
  shimSource: string,
  signal: AbortSignal,
): Promise<void> {
  const [socket, spool] = [join(options.runDir, 'cni.sock'), join(options.stateDir, 'spool')];
  if (await isServed(socket))
    throw new Fault('InvalidConfig', `another agent serves ${socket}; stop that one first`);
  for (const folder of [options.runDir, spool]) mkdirSync(folder, { recursive: true, mode: 0o700 });
  const log = openLog(options.logLevel);
  const [metrics, meters] = [new Metrics(log), new Meters()];
  const context = await openContext({ options, log, signal, metrics });

  const watches = startWatches(context);
  const capabilities = await loadNodeHalves(context);
  const scheduler = new Scheduler();
  const plugins = installPlugins(context, shimSource, spool);
  const podNetns = linuxPodNetns(context.host);
  const sources = capabilities.flatMap((capability) => capability.sources ?? []);
  const engine = await restoreEngine(context, {
    drivers: capabilities.flatMap(({ drivers }) => drivers ?? []),
    sources,
    surroundings: clusterSurroundings({
      ...context,
      meters,
      runtime: watches.runtime,
      ...watches.annotated,
    }),
    plugins,
    scheduler,
    idleGate: context.idleGate,
    deviceFiles,
    podNetns,
  });
  for (const capability of capabilities) await capability.start?.(engine);
  const pods = servePods(context, watches, { engine, plugins, podNetns, capabilities });
  followKernel(engine, context);
  publishOwed(engine, context.publisher, metrics);
  sampleProcess(metrics);
  context.kube.expose(metrics);
  podMetrics(metrics, engine, meters);

  const delegate = { ...watches, kube: context.kube, engine, plugins, sources };
  const handle = cniHandler({ delegate, pods, servedFolder: servedFolderIn(options.cniBinDir), meters, log });
  await Promise.race([Promise.all([drainSpool(spool, handle, context), engine.start()]), sleep(REPLAY_MS)]);
  const server = await serveCni(socket, handle, scheduler);
  if (pods) pods.folder.serve();
  else withdrawOwnConfig(options.cniConfDir);
  if (options.metricsAddress) {
    // Pods' networks matter more than their metrics.
    await serveMonitor({ address: options.metricsAddress, metrics, isReady: () => !signal.aborted }).catch(
      (error: unknown) => log.error({ cause: messageOf(error) }, 'cannot serve metrics and probes'),
    );
  }
  log.info(
    { node: options.nodeName, mode: options.mode, sandboxes: [...engine.records()].length },
    'serving',
  );

  if (!signal.aborted) await once(signal, 'abort');
  await Promise.race([Promise.all([handBackIfLast(context, watches), server.close()]), sleep(DRAIN_MS)]);
}
