// KubeVirt's kinds, with the fields that Patchbay reads.
import * as z from 'zod';
import { Metadata, type Resource } from '../../kube/resource.ts';
import { Affinity, Labels } from '../../kube/selectors.ts';

const apiVersion = 'kubevirt.io/v1';

/** virt-handler puts it on each node that it runs on: `true` while the node takes VMs. */
export const SCHEDULABLE_LABEL = 'kubevirt.io/schedulable';

const Migrations = z.object({ network: z.string().optional() });
const KubeVirt = z.object({
  metadata: Metadata,
  spec: z.object({ configuration: z.object({ migrations: Migrations.optional() }).optional() }).optional(),
});
export type KubeVirt = Readonly<z.infer<typeof KubeVirt>>;
export const KUBEVIRTS: Resource<KubeVirt> = {
  apiVersion,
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
export const INSTANCES: Resource<Instance> = {
  apiVersion,
  kind: 'VirtualMachineInstance',
  plural: 'virtualmachineinstances',
  schema: Instance,
};

export const MIGRATIONS = { apiVersion, plural: 'virtualmachineinstancemigrations' };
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
