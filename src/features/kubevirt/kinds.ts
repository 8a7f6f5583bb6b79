// KubeVirt's kinds, with the fields that Patchbay reads.
import * as z from 'zod';
import { Metadata, type Resource } from '../../kube/resource.ts';
import { Affinity, Labels } from '../../kube/selectors.ts';

const Migrations = z.object({ network: z.string().optional() });
const KubeVirt = z.object({
  metadata: Metadata,
  spec: z.object({ configuration: z.object({ migrations: Migrations.optional() }).optional() }).optional(),
});
export type KubeVirt = Readonly<z.infer<typeof KubeVirt>>;
export const KUBEVIRTS: Resource<KubeVirt> = {
  apiVersion: 'kubevirt.io/v1',
  kind: 'KubeVirt',
  plural: 'kubevirts',
  schema: KubeVirt,
};

const Instance = z.object({
  metadata: Metadata,
  spec: z
    .object({
      nodeSelector: Labels.optional(),
      affinity: Affinity.optional(),
      tolerations: z.array(z.object({ key: z.string().optional() })).optional(),
    })
    .optional(),
  status: z.object({ nodeName: z.string().optional() }).optional(),
});
export type Instance = Readonly<z.infer<typeof Instance>>;

export const Migration = z.object({
  spec: z.object({
    vmiName: z.string(),
    addedNodeSelector: Labels.optional(),
    /** The two halves of a migration between namespaces or clusters. */
    sendTo: z.unknown().optional(),
    receive: z.unknown().optional(),
  }),
});
export type Migration = Readonly<z.infer<typeof Migration>>;

/** KubeVirt as one distribution serves it. Deckhouse has the same objects, under other names. */
export interface Distribution {
  readonly instances: Resource<Instance>;
  readonly migrations: Pick<Resource<Instance>, 'apiVersion' | 'plural'>;
  /** virt-handler puts it on each node that it runs on: `true` while the node takes VMs. */
  readonly schedulableLabel: string;
}

function distribution(group: string, kindPrefix: string, labelPrefix: string): Distribution {
  const apiVersion = `${group}/v1`;
  const kind = `${kindPrefix}VirtualMachineInstance`;
  return {
    instances: { apiVersion, kind, plural: `${kind.toLowerCase()}s`, schema: Instance },
    migrations: { apiVersion, plural: `${kind.toLowerCase()}migrations` },
    schedulableLabel: `${labelPrefix}/schedulable`,
  };
}

const DECKHOUSE_GROUP = 'internal.virtualization.deckhouse.io';

export const UPSTREAM = distribution('kubevirt.io', '', 'kubevirt.io');
export const DECKHOUSE = distribution(
  DECKHOUSE_GROUP,
  'InternalVirtualization',
  `kubevirt.${DECKHOUSE_GROUP}`,
);
