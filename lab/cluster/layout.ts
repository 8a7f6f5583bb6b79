// Where a lab keeps its state and how it is addressed. One lab of a name runs at a time, so all of it is fixed.
import { join } from 'node:path';
import type { KubernetesProgram } from '../setup/programs.ts';

/** `npm test` gives the guest's lab another name, so that it can run beside the other suites' labs. */
export const LAB_NAME = process.env['PATCHBAY_LAB_NAME'] ?? 'patchbay-lab';

export const stateFolder = `/var/lib/${LAB_NAME}`;
export const state = (...parts: string[]) => join(stateFolder, ...parts);

/** While this file exists, the lab outlives the process that started it. */
export const KEPT_MARK = state('kept');

export const NETNS_PREFIX = `${LAB_NAME}-`;
export const SWITCH = 'switch';
export const CONTROL_PLANE = 'cp';
export const netnsOf = (host: string) => NETNS_PREFIX + host;
export const inNetnsOf = (host: string) => ['nsenter', `--net=/run/netns/${netnsOf(host)}`];

export const API_ADDRESS = '10.77.0.1';
export const API_PORT = 6443;
export const SERVICE_RANGE = '10.96.0.0/16';

export const numberOf = (worker: string) => Number(worker.slice(1));
export const addressOf = (worker: string) => `10.77.0.${10 + numberOf(worker)}`;
export const podRangeOf = (worker: string) => `10.244.${numberOf(worker)}.0/24`;

/** All that another process needs to use a running lab. Plain data. */
export interface LabHandle {
  /** The API server, on the machine's loopback interface. */
  readonly server: string;
  readonly logs: string;
  readonly workers: readonly string[];
  readonly programs: Readonly<Record<KubernetesProgram, string>>;
}
