// The agent's end of DiagnosticSessions: who is served, how many at once, and how fast.
import { randomUUID } from 'node:crypto';
import pLimit from 'p-limit';
import type { KubeClient } from '../../../kube/client.ts';
import type { Informer } from '../../../kube/informer.ts';
import { hasStatus } from '../../../kube/transport.ts';
import { asFault, Fault, messageOf } from '../../../model/fault.ts';
import { systemClock } from '../../../runtime/clock.ts';
import type { Log } from '../../../runtime/log.ts';
import { pause, poll } from '../../../runtime/poll.ts';
import { type Message, newKeys } from '../seal.ts';
import { CANARY, POLICY, type Session, SESSIONS } from '../session.ts';
import { Budget } from './budget.ts';

/** Sessions at one time. */
const MAX_SESSIONS = { Pod: 4, namespace: 8, node: 16 };
/** Beyond this many, a session does not even get a refusal. One namespace cannot use them all up. */
const MAX_ANSWERED = { namespace: 32, node: 128 };
/** A session holds its place for at least this long, which bounds their rate. */
const SHORTEST_MS = 1000;
const ACKNOWLEDGE_MS = 30_000;
/** Of the client's 16 connections, so that an attach always finds one. */
const API_CALLS = 2;

/** A running task's way to its command. */
export interface Channel {
  /** Resolves once the command has read it. Throws if the command is gone. */
  send(data: Buffer): Promise<void>;
  /** How many bytes the node's budget allows now. */
  allowance(): number;
  /** Whether the command has asked for the end. */
  isStopped(): boolean;
}

export interface ServerDeps {
  readonly kube: KubeClient;
  readonly sessions: Informer<Session>;
  readonly log: Log;
  readonly signal: AbortSignal;
  /** Called only for a session whose user may exec into its Pod. */
  readonly run: (session: Session, channel: Channel) => Promise<unknown>;
}

function inNamespaceOf({ metadata }: Session, sessions: Iterable<Session>): Session[] {
  return [...sessions].filter((other) => other.metadata.namespace === metadata.namespace);
}

export class SessionServer {
  readonly #deps: ServerDeps;
  readonly #calls = pLimit(API_CALLS);
  readonly #running = new Set<Session>();
  readonly #answering = new Set<Session>();
  readonly #budget = new Budget(systemClock);

  constructor(deps: ServerDeps) {
    this.#deps = deps;
  }

  /** Never fails. */
  async serve(session: Session): Promise<void> {
    const neighbours = inNamespaceOf(session, this.#answering);
    if (neighbours.length >= MAX_ANSWERED.namespace || this.#answering.size >= MAX_ANSWERED.node) return;
    const { kube, log, signal } = this.#deps;
    const { metadata, status } = session;
    const shortest = pause(SHORTEST_MS, signal);
    this.#answering.add(session);
    // One with a status is an earlier agent's, whose key is gone.
    if (!status)
      await this.#answer(session).catch((error: unknown) =>
        log.debug({ session: metadata.name, cause: messageOf(error) }, 'a session ended early'),
      );
    if (this.#latest(session))
      await this.#calls(() => kube.delete(SESSIONS, metadata, { uid: metadata.uid })).catch(() => {});
    await shortest;
    this.#running.delete(session);
    this.#answering.delete(session);
  }

  async #answer(session: Session): Promise<void> {
    const send = this.#sender(session);
    const channel: Channel = {
      send: (data) => send({ data }),
      allowance: () => this.#budget.left,
      isStopped: () => this.#latest(session)?.spec.stop === true,
    };
    let ending: Message;
    try {
      this.#takePlace(session);
      // The session may be from a time with no policy. An acknowledgement made while one is in force proves the right.
      await this.#requirePolicy(session);
      await channel.send(Buffer.alloc(0));
      await this.#requirePolicy(session);
      ending = { result: await this.#deps.run(session, channel) };
    } catch (error) {
      const { reason, message } = asFault(error);
      if (reason === 'SessionEnded') throw error;
      ending = { fault: { reason, message } };
    }
    await send(ending);
  }

  #takePlace(session: Session): void {
    const inNode = [...this.#running];
    const inNamespace = inNamespaceOf(session, inNode);
    const inPod = inNamespace.filter(({ spec }) => spec.request.podName === session.spec.request.podName);
    const counts = { Pod: inPod, namespace: inNamespace, node: inNode };
    for (const scope of ['Pod', 'namespace', 'node'] as const) {
      const most = MAX_SESSIONS[scope];
      if (counts[scope].length < most) continue;
      const limit = `an agent runs at most ${most} checks and captures at once for one ${scope}`;
      throw new Fault('LimitExceeded', `${limit}; try again when one has ended`);
    }
    this.#running.add(session);
  }

  async #requirePolicy({ metadata: { namespace } }: Session): Promise<void> {
    // It has no text of the user's, which another refusal might quote.
    const request = { podName: CANARY, podUID: '', nodeName: CANARY, publicKey: '' };
    const canary = { metadata: { namespace, name: CANARY }, spec: { request } };
    try {
      await this.#calls(() => this.#deps.kube.dryRunCreate(SESSIONS, canary));
    } catch (error) {
      // Only its text tells this refusal from another.
      if (hasStatus(error, 403) && messageOf(error).includes(`ValidatingAdmissionPolicy '${POLICY}'`)) return;
      throw error;
    }
    throw new Fault(
      'NotInstalled',
      `the admission policy ${POLICY} is not in force, so nobody is served; an administrator applies "patchbay manifests --crds"`,
    );
  }

  #sender(session: Session): (message: Message) => Promise<void> {
    const { kube, signal } = this.#deps;
    const { metadata, spec } = session;
    const keys = newKeys();
    const seal = keys.sealWith(spec.request.publicKey);
    return async (message) => {
      if ('data' in message) this.#budget.spend(message.data.length);
      const status = { token: randomUUID(), publicKey: keys.publicKey, message: seal.close(message) };
      const patch = { metadata: { uid: metadata.uid }, status };
      const isSettled = (): boolean => {
        const latest = this.#latest(session);
        return signal.aborted || !latest || latest.spec.acknowledged === status.token;
      };
      // A message that may or may not have arrived leaves no way to number the next.
      await this.#calls(() => kube.patch(SESSIONS, metadata, patch, { subresource: 'status' })).catch(
        (error: unknown) => Promise.reject(new Fault('SessionEnded', messageOf(error))),
      );
      await poll(ACKNOWLEDGE_MS, isSettled, 25);
      if (this.#latest(session)?.spec.acknowledged !== status.token)
        throw new Fault('SessionEnded', 'the command is gone');
    };
  }

  #latest({ metadata }: Session): Session | undefined {
    const latest = this.#deps.sessions.get(metadata);
    return latest?.metadata.uid === metadata.uid ? latest : undefined;
  }
}
