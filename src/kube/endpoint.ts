// What a client needs to reach a server and prove who it is, and the reading of those files.
import { readFileSync } from 'node:fs';
import type { Agent, AgentOptions, OutgoingHttpHeaders } from 'node:http';
import { Fault, messageOf } from '../model/fault.ts';

/** The part of the credentials that rotates. Certificates and keys are PEM. */
export interface Secrets {
  readonly ca?: string;
  readonly cert?: string;
  readonly key?: string;
  readonly authorization?: string;
}

/** Where a server is, and the way to it. */
export interface Endpoint {
  readonly server: URL;
  /** The name in the server's certificate, if that is not its host. */
  readonly serverName?: string;
  readonly insecure?: boolean;
  /** Makes a pool of connections that go through a proxy. */
  readonly proxy?: (options: AgentOptions) => Agent;
}

export interface Credentials extends Endpoint {
  /** Where Patchbay keeps its namespaced objects, such as Leases. */
  readonly namespace: string;
  /** Sent with every request, as for impersonation. */
  readonly headers?: OutgoingHttpHeaders;
  /** Called for each request, since a token or a certificate may be rotated. */
  readonly secrets: () => Secrets | Promise<Secrets>;
  /** Called after a 401. */
  readonly onRejected?: () => void;
}

/** Reads now, and again at each call. What fails later is being replaced, so the last value stands in for it. */
export function rereading<T>(read: () => T): () => T {
  let last = read();
  return () => {
    try {
      last = read();
    } catch {}
    return last;
  };
}

export function readConfigFile(file: string): string {
  try {
    return readFileSync(file, 'utf8');
  } catch (error) {
    throw new Fault('InvalidKubeconfig', `cannot read ${file} (${messageOf(error).split(',')[0]})`);
  }
}

/** An empty token would make a call anonymous, and an empty CA file would trust the public authorities. */
export function readSecret(file: string): string {
  const text = readConfigFile(file).trim();
  if (!text) throw new Fault('InvalidKubeconfig', `${file} is empty`);
  return text;
}
