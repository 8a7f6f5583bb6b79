import { setMaxListeners } from 'node:events';
import { NADS } from '../../../kube/core.ts';
import { Informer } from '../../../kube/informer.ts';
import type { Settings } from '../../../kinds/patchbay-config.ts';
import { type LiveMigration, liveMigrationOf, SystemNetworkSettings } from '../settings.ts';
import { annotateNodes } from './annotations.ts';
import { KUBEVIRTS } from './kubevirt-kinds.ts';
import { bindKubeVirt, listKubeVirts, NAD_LABEL } from './kubevirt.ts';
import { debouncedLoop, type LeaderContext } from './context.ts';

/** Gives the function that wakes them. They end with the leader's signal. */
function startControllers(leader: LeaderContext, settings: () => LiveMigration): () => void {
  const { kube, log, signal } = leader;
  const installs = new Informer(kube, KUBEVIRTS, { log, signal, optional: true });
  const nads = new Informer(kube, NADS, { log, signal, labelSelector: NAD_LABEL });
  let told: string | undefined;
  const annotate = debouncedLoop(leader, 'annotate a Node', () => annotateNodes(leader, settings()));
  const bind = debouncedLoop(leader, "keep KubeVirt's migration network", async () => {
    if (!installs.loaded || !nads.loaded) return;
    const cause = await bindKubeVirt(leader, settings(), { installs: installs.list(), nads: nads.list() });
    if (cause && cause !== told) log.info({ cause }, "KubeVirt's migration network is not set yet");
    told = cause;
  });
  for (const informer of [installs, nads]) {
    informer.onChange(bind);
    informer.onListed(bind);
  }
  log.info({}, 'the live migration controllers run');
  return () => {
    annotate();
    bind();
  };
}

/** Takes back, once, what the controllers left: an annotation that nothing keeps would soon lie. */
function cleanUp(leader: LeaderContext, settings: LiveMigration): void {
  const { kube, log } = leader;
  log.info({}, 'live migration is switched off');
  debouncedLoop(leader, 'clean up after live migration', async () => {
    await annotateNodes(leader, settings);
    const { items: nads } = await kube.list(NADS, { labelSelector: NAD_LABEL });
    const bind = async (): Promise<unknown> =>
      bindKubeVirt(leader, settings, { nads, installs: await listKubeVirts(kube) });
    await bind();
    // The NAD can go only once KubeVirt no longer names it.
    if (nads.length > 0) await bind();
  })();
}

/** Runs the migration controllers while the switch in the PatchbayConfig is on. */
export function followMigrationSwitch(leader: LeaderContext, config: Settings): void {
  const settings = (): LiveMigration => liveMigrationOf(config.read(SystemNetworkSettings));
  let phase: { enabled: boolean; end: AbortController; wake?: () => void } | undefined;
  const follow = (): void => {
    const { enabled } = settings();
    if (enabled !== phase?.enabled && !leader.signal.aborted) {
      phase?.end.abort();
      phase = { enabled, end: new AbortController() };
      const { signal } = phase.end;
      setMaxListeners(0, signal);
      if (enabled) phase.wake = startControllers({ ...leader, signal }, settings);
      else cleanUp({ ...leader, signal }, settings());
    }
    phase?.wake?.();
  };
  leader.signal.addEventListener('abort', () => phase?.end.abort());
  config.onChange(follow);
  for (const informer of [leader.nodes, leader.networks, leader.reporters])
    informer.onChange(() => phase?.wake?.());
  follow();
}
