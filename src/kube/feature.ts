import type * as z from 'zod';
import type { JsonObject } from '../model/schema.ts';
import type { KubeObject, Resource } from './resource.ts';

export interface CustomResource {
  readonly resource: Resource<KubeObject>;
  readonly scope: 'Cluster' | 'Namespaced';
  /** The object without `apiVersion`, `kind` and `metadata`. `.describe()` and `.meta()` reach the CRD. */
  readonly body: z.ZodObject;
  readonly description: string;
  readonly shortNames?: readonly string[];
  readonly statusSubresource?: boolean;
  readonly columns?: readonly { name: string; type: string; jsonPath: string; priority?: number }[];
}

export interface Rule {
  readonly apiGroups: readonly string[];
  readonly resources: readonly string[];
  readonly verbs: readonly string[];
  readonly resourceNames?: readonly string[];
}

export interface Access {
  readonly cluster?: readonly Rule[];
  /** Granted in Patchbay's own namespace alone. */
  readonly namespace?: readonly Rule[];
}

/** What a capability adds to the install. */
export interface Feature {
  readonly crds?: readonly CustomResource[];
  /** Its fields of PatchbayConfig's `spec`. */
  readonly settings?: z.ZodObject;
  /** Its fields of PatchbayNode's `status`. */
  readonly nodeStatus?: z.ZodObject;
  readonly agent?: Access;
  readonly controller?: Access;
  readonly objects?: (install: {
    readonly namespace: string;
    readonly image: string;
  }) => readonly JsonObject[];
}
