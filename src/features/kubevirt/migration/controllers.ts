import { setMaxListeners } from 'node:events';
import { NADS } from '../../../kube/core.ts';
import { subjectOf } from '../../../kube/events.ts';
import { Informer } from '../../../kube/informer.ts';
import { messageOf } from '../../../model/fault.ts';
import type { Settings } from '../../../kinds/patchbay-config.ts';
import { systemClock } from '../../../runtime/clock.ts';
import { type LiveMigration, liveMigrationOf, MigrationSettings } from './settings.ts';
import { annotateNodes } from './annotations.ts';
import { KUBEVIRTS } from '../kinds.ts';
import { reconcileKubeVirt, listKubeVirts, NAD_LABEL, NO_RIGHTS, type Unconfigured } from './install.ts';
import { debouncedLoop } from '../../system-network/cluster/context.ts';
import type { MigrationContext } from './context.ts';
import { Writes } from './writes.ts';

function announce({ log, events }: MigrationContext, { install, cause, needsAdmin }: Unconfigured): void {
  log.info(
    { cause },
    needsAdmin
      ? "KubeVirt's migration network is left as it is"
      : "KubeVirt's migration network is not set yet",
  );
  if (!needsAdmin) return;
  const message = `KubeVirt does not migrate over Patchbay's migration network: ${cause}`;
  events.record(subjectOf(KUBEVIRTS, install), {
    type: 'Warning',
    reason: 'MigrationNetworkUnused',
    message,
  });
}

/** Returns a function that queues it. */
function startKubeVirtController(
  leader: MigrationContext,
  signal: AbortSignal,
  settings: () => LiveMigration,
): () => void {
  const { kube, log } = leader;
  const installs = new Informer(kube, KUBEVIRTS, { log, signal, optional: true });
  const nads = new Informer(kube, NADS, { log, signal, labelSelector: NAD_LABEL });
  const writes = new Writes(systemClock);
  let logged: string | undefined;
  const reconcile = debouncedLoop(leader, signal, "keep KubeVirt's migration network", async () => {
    if (!installs.loaded || !nads.loaded) return;
    const state = { installs: installs.list(), nads: nads.list() };
    const unconfigured = await reconcileKubeVirt(leader, settings(), state, writes);
    if (unconfigured && unconfigured.cause !== logged) announce(leader, unconfigured);
    logged = unconfigured?.cause;
  });
  for (const informer of [installs, nads]) {
    informer.onChange(reconcile);
    informer.onListed(reconcile);
  }
  return reconcile;
}

/** Stands in for the KubeVirt controller, and logs once for each network that it would have served. */
function warnOfNoRights(
  leader: MigrationContext,
  signal: AbortSignal,
  settings: () => LiveMigration,
): () => void {
  let logged: string | undefined;
  return debouncedLoop(leader, signal, 'read the live migration settings', () => {
    const network = settings().systemNetworkName;
    if (network && network !== logged)
      leader.log.warn({ network, cause: NO_RIGHTS }, 'KubeVirt does not get the migration network');
    logged = network;
    return Promise.resolve();
  });
}

/** Starts the Node annotator and the KubeVirt controller, and returns a function that queues both. */
function startControllers(
  leader: MigrationContext,
  signal: AbortSignal,
  settings: () => LiveMigration,
): () => void {
  const writes = new Writes(systemClock);
  const annotate = debouncedLoop(leader, signal, 'annotate a Node', () =>
    annotateNodes(leader, settings(), writes),
  );
  const reconcile = leader.hasKubeVirtRights
    ? startKubeVirtController(leader, signal, settings)
    : warnOfNoRights(leader, signal, settings);
  leader.log.info({}, 'the live migration controllers run');
  return () => {
    annotate();
    reconcile();
  };
}

/** Removes what the controllers wrote, since it would go stale without them. */
function cleanUp(leader: MigrationContext, signal: AbortSignal, settings: LiveMigration): void {
  const { kube, log } = leader;
  log.info({}, 'live migration is switched off');
  const writes = new Writes(systemClock);
  const enqueue = debouncedLoop(leader, signal, 'clean up after live migration', async () => {
    await annotateNodes(leader, settings, writes);
    if (!leader.hasKubeVirtRights) return;
    const { items: nads } = await kube.list(NADS, { labelSelector: NAD_LABEL });
    const reconcile = async (): Promise<unknown> =>
      reconcileKubeVirt(leader, settings, { nads, installs: await listKubeVirts(kube) }, writes);
    await reconcile();
    // The NAD can go only once KubeVirt no longer names it.
    if (nads.length > 0) await reconcile();
  });
  enqueue();
}

/** Runs the migration controllers while `liveMigration.enabled` is true in the PatchbayConfig. */
export function followMigrationSwitch(leader: MigrationContext, config: Settings): void {
  const settings = (): LiveMigration => liveMigrationOf(config.read(MigrationSettings));
  let current: { enabled: boolean; stop: AbortController; wake?: () => void } | undefined;

  function switchTo(wanted: LiveMigration): void {
    if (wanted.enabled === current?.enabled || leader.signal.aborted) return;
    current?.stop.abort();
    current = { enabled: wanted.enabled, stop: new AbortController() };
    const { signal } = current.stop;
    setMaxListeners(0, signal);
    if (wanted.enabled) current.wake = startControllers(leader, signal, settings);
    else cleanUp(leader, signal, wanted);
  }

  function onSettings(): void {
    try {
      switchTo(settings());
    } catch (error) {
      leader.log.warn({ cause: messageOf(error) }, 'cannot apply the live migration settings');
    }
    current?.wake?.();
  }

  leader.signal.addEventListener('abort', () => current?.stop.abort());
  config.onChange(onSettings);
  for (const informer of [leader.nodes, leader.networks, leader.reporters])
    informer.onChange(() => current?.wake?.());
  onSettings();
}
