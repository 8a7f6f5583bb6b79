import { randomBytes } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { hostname } from 'node:os';
import { KubeClient } from '../kube/client.ts';
import { NADS, NODES } from '../kube/core.ts';
import { loadCredentials } from '../kube/credentials.ts';
import { EventRecorder } from '../kube/events.ts';
import { Informer } from '../kube/informer.ts';
import { campaign } from '../kube/leader-election.ts';
import { openLog } from '../runtime/json-log.ts';
import { serveMonitor } from '../runtime/monitor.ts';
import { sampleProcess } from '../runtime/process-metrics.ts';
import { Settings } from '../kinds/patchbay-config.ts';
import { messageOf } from '../model/fault.ts';
import { Metrics } from '../runtime/metrics.ts';
import { addressesDuty } from './addresses.ts';
import { serveAdmission } from './admission.ts';
import type { ControllerContext, ControllerOptions, Duty } from './duty.ts';
import { neutronDuty } from './neutron.ts';
import { systemNetworkDuty } from './system-network.ts';

const LEASE_NAME = 'patchbay-controller';
const DUTIES: readonly Duty[] = [addressesDuty, neutronDuty, systemNetworkDuty];

/** Each term has watches of its own, so that a standby costs the API server only its Lease and the NADs' watch. */
async function startDuties(
  base: Pick<ControllerContext, 'namespace' | 'log' | 'signal' | 'kube' | 'metrics' | 'nads'>,
): Promise<void> {
  const { kube, log, signal } = base;
  setMaxListeners(0, signal);
  const settings = new Settings(kube, { log, signal });
  const nodes = new Informer(kube, NODES, { log, signal });
  const events = new EventRecorder(kube, { log, signal });
  await Promise.all([settings.whenLoaded(), nodes.whenLoaded()]);
  if (signal.aborted) return;
  for (const duty of DUTIES) {
    try {
      duty({ ...base, settings, nodes, events });
    } catch (error) {
      log.error({ duty: duty.name, cause: messageOf(error) }, 'a duty did not start');
    }
  }
}

/** Resolves once the signal is aborted and the Lease is given up. */
export async function runController(options: ControllerOptions, signal: AbortSignal): Promise<void> {
  const log = openLog(options.logLevel);
  const credentials = await loadCredentials(options.kubeconfig);
  const { namespace } = credentials;
  const kube = new KubeClient(credentials);
  const identity = `${hostname()}_${randomBytes(4).toString('hex')}`;
  const nads = new Informer(kube, NADS, { log, signal });
  const admission = serveAdmission(
    { kube, credentials, nads, log, signal, inPod: !options.kubeconfig },
    options.mode,
  );
  const metrics = new Metrics(log);
  let term: AbortSignal | undefined;
  sampleProcess(metrics);
  kube.expose(metrics);
  metrics.register(admission.reviews);
  metrics.sample({
    name: 'patchbay_controller_leader',
    help: '1 on the replica that leads.',
    collect: () => [{ value: Number(term?.aborted === false) }],
  });
  const { metricsAddress: address } = options;
  if (address)
    await serveMonitor({ address, metrics, isReady: () => admission.serves, shared: !options.kubeconfig });
  const lead = (begun: AbortSignal): void => {
    term = begun;
    admission.register(term);
    void startDuties({ namespace, log, kube, metrics, nads, signal: term });
  };
  try {
    await campaign(kube, { namespace, name: LEASE_NAME, identity, log, signal, lead });
  } finally {
    await admission.withdraw();
    kube.close();
  }
}
