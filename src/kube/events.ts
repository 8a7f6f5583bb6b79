import { randomBytes } from 'node:crypto';
import * as z from 'zod';
import { messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import type { IdleGate } from '../runtime/idle-gate.ts';
import { printable } from '../model/text.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import type { KubeClient } from './client.ts';
import { type KubeObject, Metadata, type Ref, type Resource } from './resource.ts';
import { hasStatus } from './transport.ts';
import { wallClockMs } from '../runtime/clock.ts';

export interface Subject {
  readonly apiVersion: string;
  readonly kind: string;
  readonly namespace?: string | undefined;
  readonly name: string;
  readonly uid?: string | undefined;
}

export interface Notice {
  readonly type: 'Normal' | 'Warning';
  readonly reason: string;
  readonly message: string;
}

export function podSubject({ namespace, name }: Ref, uid: string): Subject {
  return { apiVersion: 'v1', kind: 'Pod', namespace, name, uid };
}

/** `kubectl describe node` looks for Events whose UID is the node's name, as the kubelet writes them. */
export function nodeSubject(name: string): Subject {
  return { apiVersion: 'v1', kind: 'Node', name, uid: name };
}

const EVENTS: Resource<KubeObject> = {
  apiVersion: 'v1',
  kind: 'Event',
  plural: 'events',
  schema: z.object({ metadata: Metadata }),
};

/** Events past this many unsent ones are dropped, so that an outage cannot fill the memory. */
const MAX_UNSENT = 1000;

/** Writes Events in the background, and keeps them through an outage of the API server. */
export class EventRecorder {
  readonly #unsent = new Map<string, Parameters<KubeClient['create']>[1]>();
  readonly #queue: WorkQueue;
  readonly #host: string | undefined;

  constructor(
    kube: KubeClient,
    options: { log: Log; signal: AbortSignal; host?: string; idleGate?: IdleGate },
  ) {
    const { log, signal } = options;
    this.#host = options.host;
    this.#queue = new WorkQueue({
      signal,
      concurrency: 2,
      firstRetryMs: 1000,
      onError: (name, error) => log.debug({ name, cause: messageOf(error) }, 'an Event will be sent again'),
      work: async (name) => {
        await options.idleGate?.whenIdle();
        const event = this.#unsent.get(name);
        try {
          if (event) await kube.create(EVENTS, event);
        } catch (error) {
          if (!hasStatus(error, 400, 403, 404, 409, 422)) throw error;
          log.debug({ name, cause: messageOf(error) }, 'an Event was refused');
        }
        this.#unsent.delete(name);
      },
    });
  }

  record(subject: Subject, { type, reason, message }: Notice): void {
    if (this.#unsent.size >= MAX_UNSENT) return;
    const stem = subject.name.slice(0, 200).replace(/[.-]+$/, '');
    const name = `${stem}.${wallClockMs().toString(16)}${randomBytes(3).toString('hex')}`;
    const now = new Date().toISOString();
    this.#unsent.set(name, {
      metadata: { name, namespace: subject.namespace ?? 'default' },
      involvedObject: subject,
      type,
      reason,
      message: printable(message),
      source: { component: 'patchbay', host: this.#host },
      reportingComponent: 'patchbay',
      reportingInstance: this.#host,
      firstTimestamp: now,
      lastTimestamp: now,
      count: 1,
    });
    this.#queue.add(name);
  }
}
