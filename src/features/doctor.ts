// What a feature adds to `patchbay doctor`.
import type { DriverTraits } from '../ipam/driver-traits.ts';
import type { Query } from '../kube/client.ts';
import type { Nad, Pod } from '../kube/core.ts';
import type { KubeObject, Resource } from '../kube/resource.ts';
import type { JsonObject } from '../model/schema.ts';

export interface Problem {
  readonly result: 'warning' | 'failure';
  readonly message: string;
}

export const failure = (message: string): Problem => ({ result: 'failure', message });
export const warning = (message: string): Problem => ({ result: 'warning', message });

/** A false or empty entry is a check that passed. */
export type Problems = readonly (Problem | false | undefined | '')[];

export interface Section {
  readonly subject: string;
  readonly problems: Problems;
  /** Shown where there is no problem. */
  readonly summary: string;
}

export interface DoctorContext {
  /** Those that have not completed. */
  readonly activePods: readonly Pod[];
  readonly nads: readonly Nad[];
  readonly drivers: readonly DriverTraits[];
  /** Empty where the kind's CRD is not installed. */
  readonly list: <T extends KubeObject>(resource: Resource<T>, query?: Query) => Promise<T[]>;
  readonly isServed: (resource: Resource<KubeObject>) => Promise<boolean>;
}

export interface Diagnosis {
  /** Listed under each node that has an agent. It is given the `status` of the node's PatchbayNode. */
  readonly node?: (status: JsonObject) => Problems;
  /** Listed under "Networks". */
  readonly networks?: Problems;
  /** Listed under "Multus stack". */
  readonly multus?: Problems;
  /** Subjects of the feature's own. */
  readonly sections?: readonly Section[];
  /** Objects for the support bundle, by file name. */
  readonly bundle?: Readonly<Record<string, readonly KubeObject[]>>;
}
