// The metrics ports share one certificate, so that Prometheus can verify every node with one Secret.
import { setTimeout as sleep } from 'node:timers/promises';
import { createSecureContext, type SecureContext } from 'node:tls';
import { messageOf } from '../model/fault.ts';
import { systemClock, wallClockMs } from '../runtime/clock.ts';
import type { Log } from '../runtime/log.ts';
import type { Monitor } from '../runtime/monitor.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import {
  type Certificate,
  certificatesInSecret,
  certificatesOf,
  isValid,
  renewed,
  toServe,
} from './certificates.ts';
import type { KubeClient } from './client.ts';
import { SECRETS } from './core.ts';
import { MetricsReaders } from './metrics-readers.ts';
import { ignoreStatus } from './transport.ts';

interface Deps {
  readonly kube: KubeClient;
  /** Patchbay's own. */
  readonly namespace: string;
  readonly log: Log;
}

const SECRET_NAME = 'patchbay-metrics-tls';
const SERVER_NAME = 'patchbay-metrics';
const REREAD_MS = 300_000;
/** How long a handshake waits for the Secret. */
const READ_WAIT_MS = 2000;
/** For a Secret that the controller has yet to fill in, or that could not be read. */
const RETRY_MS = 5000;

/** Reads the Secret only when somebody connects. Until it has a certificate, the process serves one of its own. */
function secureContexts({ kube, namespace }: Deps): () => Promise<SecureContext> {
  let held: Certificate[] = [];
  let due = -Infinity;
  let reading: Promise<unknown> | undefined;
  let served: { certificate: Certificate | undefined; context: SecureContext } | undefined;
  async function read(): Promise<void> {
    due = performance.now() + RETRY_MS;
    const secret = await kube.get(SECRETS, { namespace, name: SECRET_NAME }).catch(ignoreStatus(403));
    const shared = certificatesOf(secret);
    if (shared.length > 0) held = shared;
    if (shared.length > 0 || !secret) due = performance.now() + REREAD_MS;
  }
  return async () => {
    if (performance.now() >= due)
      reading = Promise.race([read().catch(() => {}), sleep(READ_WAIT_MS, undefined, { ref: false })]);
    await reading;
    const now = wallClockMs();
    if (!held.some((one) => isValid(one, now))) held = renewed([], SERVER_NAME, now);
    const certificate = toServe(held, now);
    if (!served || served.certificate !== certificate)
      served = {
        certificate,
        context: createSecureContext({ cert: certificate?.cert, key: certificate?.key }),
      };
    return served.context;
  };
}

/** The certificate of a metrics port, and its check of tokens. */
export function metricsSecurity(deps: Deps): Pick<Monitor, 'secureContext' | 'refusalOf'> {
  const readers = new MetricsReaders(deps.kube, systemClock, deps.log);
  return { secureContext: secureContexts(deps), refusalOf: (token) => readers.refusalOf(token) };
}

/** The leader's part: fills the Secret in and renews it, until the term ends. Plain processes need have no such Secret. */
export function renewMetricsCertificate({ kube, namespace, log }: Deps, term: AbortSignal): void {
  const renew = certificatesInSecret(kube, { namespace, name: SECRET_NAME }, SERVER_NAME);
  const queue: WorkQueue = new WorkQueue({
    signal: term,
    async work(key) {
      await renew().catch(ignoreStatus(403, 404));
      queue.addAfter(key, 30_000);
    },
    onError: (_, error, failures) => {
      if (failures === 3)
        log.warn({ cause: messageOf(error) }, 'cannot renew the metrics certificate; will retry');
    },
  });
  queue.add(SECRET_NAME);
}
