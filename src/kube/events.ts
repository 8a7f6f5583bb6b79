import { createHash, randomBytes } from 'node:crypto';
import * as z from 'zod';
import { canonical } from '../model/equality.ts';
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

export function subjectOf({ apiVersion, kind }: Resource<KubeObject>, { metadata }: KubeObject): Subject {
  return { apiVersion, kind, namespace: metadata.namespace, name: metadata.name, uid: metadata.uid };
}

/** `kubectl describe node` looks for Events whose UID is the node's name, as the kubelet writes them. */
export function nodeSubject(name: string): Subject {
  return { apiVersion: 'v1', kind: 'Node', name, uid: name };
}

const Event = z.object({ metadata: Metadata, count: z.int().optional() });
const EVENTS: Resource<z.infer<typeof Event>> = {
  apiVersion: 'v1',
  kind: 'Event',
  plural: 'events',
  schema: Event,
};

interface Unsent {
  readonly subject: Subject;
  readonly notice: Notice;
  readonly repeats: boolean;
  readonly time: string;
  readonly count: number;
}

/** Events past this many unsent ones are dropped, so that an outage cannot fill the memory. */
const MAX_UNSENT = 1000;

/** Writes Events in the background, and keeps them through an outage of the API server. */
export class EventRecorder {
  readonly #unsent = new Map<string, Unsent>();
  readonly #kube: KubeClient;
  readonly #queue: WorkQueue;
  readonly #host: string | undefined;

  constructor(
    kube: KubeClient,
    options: { log: Log; signal: AbortSignal; host?: string; idleGate?: IdleGate },
  ) {
    const { log, signal } = options;
    this.#kube = kube;
    this.#host = options.host;
    this.#queue = new WorkQueue({
      signal,
      concurrency: 2,
      firstRetryMs: 1000,
      onError: (name, error) => log.debug({ name, cause: messageOf(error) }, 'an Event will be sent again'),
      work: async (name) => {
        await options.idleGate?.whenIdle();
        const event = this.#unsent.get(name);
        if (!event) return;
        try {
          await this.#send(name, event);
        } catch (error) {
          // A conflict over a repeating Event is with another replica's count, and over any other with a lost reply.
          const isFinal = hasStatus(error, 400, 403, 404, 422) || (hasStatus(error, 409) && !event.repeats);
          if (!isFinal) throw error;
          log.debug({ name, cause: messageOf(error) }, 'an Event was refused');
        }
        const latest = this.#unsent.get(name) ?? event;
        if (latest === event) this.#unsent.delete(name);
        else this.#unsent.set(name, { ...latest, count: latest.count - event.count });
      },
    });
  }

  record(subject: Subject, notice: Notice): void {
    this.#add(wallClockMs().toString(16) + randomBytes(3).toString('hex'), {
      subject,
      notice,
      repeats: false,
    });
  }

  /** The same notice about the same object is one Event with a count, also across processes. Needs `get` and `patch`. */
  recordRepeating(subject: Subject, notice: Notice): void {
    const digest = createHash('sha256')
      .update(canonical([subject, notice]))
      .digest('hex');
    this.#add(digest.slice(0, 17), { subject, notice, repeats: true });
  }

  #add(suffix: string, event: Omit<Unsent, 'time' | 'count'>): void {
    const name = `${event.subject.name.slice(0, 200).replace(/[.-]+$/, '')}.${suffix}`;
    const count = (this.#unsent.get(name)?.count ?? 0) + 1;
    if (count === 1 && this.#unsent.size >= MAX_UNSENT) return;
    this.#unsent.set(name, { ...event, time: new Date().toISOString(), count });
    this.#queue.add(name);
  }

  async #send(name: string, { subject, notice, repeats, time, count }: Unsent): Promise<unknown> {
    const ref = { name, namespace: subject.namespace ?? 'default' };
    const earlier = repeats ? await this.#kube.get(EVENTS, ref) : undefined;
    if (earlier) {
      const metadata = { resourceVersion: earlier.metadata.resourceVersion };
      return this.#kube.patch(EVENTS, ref, {
        metadata,
        lastTimestamp: time,
        count: (earlier.count ?? 1) + count,
      });
    }
    return this.#kube.create(EVENTS, {
      metadata: ref,
      involvedObject: subject,
      type: notice.type,
      reason: notice.reason,
      message: printable(notice.message),
      source: { component: 'patchbay', host: this.#host },
      reportingComponent: 'patchbay',
      reportingInstance: this.#host,
      firstTimestamp: time,
      lastTimestamp: time,
      count,
    });
  }
}
