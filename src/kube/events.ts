import { hash, randomBytes } from 'node:crypto';
import * as z from 'zod';
import { canonical } from '../model/equality.ts';
import { messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import type { IdleGate } from '../runtime/idle-gate.ts';
import { printable } from '../model/text.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import type { KubeClient } from './client.ts';
import { type KubeObject, Metadata, type Ref, type Resource } from './resource.ts';
import { hasStatus, ignoreStatus } from './transport.ts';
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

/** One notice about one object, however often it was recorded. */
interface Series {
  readonly name: string;
  readonly subject: Subject;
  readonly notice: Notice;
  /** Other processes count in the same Event. */
  readonly shared: boolean;
  readonly firstTime: string;
  lastTime: string;
  count: number;
  /** How much of the count the API server has had. */
  sent: number;
}

/** The oldest that has been sent makes room. If none has, the new one is dropped, so an outage cannot fill the memory. */
const MAX_SERIES = 1000;
/** A repeat waits this long for others to share its write. */
const REPEAT_DELAY_MS = 1000;

/** Writes Events in the background, and keeps them through an outage of the API server. */
export class EventRecorder {
  /** By digest, the least recently recorded first. */
  readonly #series = new Map<string, Series>();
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
      onError: (_, error) => log.debug({ cause: messageOf(error) }, 'an Event will be sent again'),
      work: async (digest) => {
        await options.idleGate?.whenIdle();
        const series = this.#series.get(digest);
        if (!series || series.sent === series.count) return;
        const sending = { ...series };
        try {
          await this.#send(sending);
        } catch (error) {
          if (!hasStatus(error, 400, 403, 404, 422)) throw error;
          log.debug({ name: series.name, cause: messageOf(error) }, 'an Event was refused');
        }
        series.sent = sending.count;
        if (series.count > series.sent) this.#queue.addAfter(digest, REPEAT_DELAY_MS);
      },
    });
  }

  /** The same notice about the same object is one Event with a count. */
  record(subject: Subject, notice: Notice): void {
    this.#add(subject, notice, false);
  }

  /** Likewise, and also across processes. Needs the right to `get` Events. */
  recordRepeating(subject: Subject, notice: Notice): void {
    this.#add(subject, notice, true);
  }

  #add(subject: Subject, { type, reason, message }: Notice, shared: boolean): void {
    const notice = { type, reason, message: printable(message) };
    const digest = hash('sha256', canonical([subject, notice])).slice(0, 17);
    const time = new Date().toISOString();
    let series = this.#series.get(digest);
    if (!series) {
      if (!this.#makeRoom()) return;
      // Lists of Events are in the order of their names.
      const suffix = shared ? digest : wallClockMs().toString(16) + randomBytes(3).toString('hex');
      const name = `${subject.name.slice(0, 200).replace(/[.-]+$/, '')}.${suffix}`;
      series = { name, subject, notice, shared, firstTime: time, lastTime: time, count: 0, sent: 0 };
      this.#queue.add(digest);
    } else if (series.sent === series.count) this.#queue.addAfter(digest, REPEAT_DELAY_MS);
    series.count++;
    series.lastTime = time;
    this.#series.delete(digest);
    this.#series.set(digest, series);
  }

  #makeRoom(): boolean {
    if (this.#series.size < MAX_SERIES) return true;
    for (const [digest, { sent, count }] of this.#series)
      if (sent === count) return this.#series.delete(digest);
    return false;
  }

  async #send({ name, subject, notice, shared, firstTime, lastTime, count, sent }: Series): Promise<unknown> {
    const ref = { name, namespace: subject.namespace ?? 'default' };
    const update = (fields: object) => this.#kube.patch(EVENTS, ref, { lastTimestamp: lastTime, ...fields });
    const create = (total: number) =>
      this.#kube.create(EVENTS, {
        metadata: ref,
        involvedObject: subject,
        ...notice,
        source: { component: 'patchbay', host: this.#host },
        reportingComponent: 'patchbay',
        reportingInstance: this.#host,
        firstTimestamp: firstTime,
        lastTimestamp: lastTime,
        count: total,
      });
    if (shared) {
      const earlier = await this.#kube.get(EVENTS, ref);
      if (!earlier) return create(count - sent);
      const { resourceVersion } = earlier.metadata;
      return update({ metadata: { resourceVersion }, count: (earlier.count ?? 1) + count - sent });
    }
    // An Event that was sent may have expired, and one whose reply was lost is there.
    if (sent > 0) return (await update({ count }).catch(ignoreStatus(404))) ?? create(count);
    return (await create(count).catch(ignoreStatus(409))) ?? update({ count });
  }
}
