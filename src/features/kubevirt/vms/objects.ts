// A VM and its instance, with the fields that say which networks it has.
import * as z from 'zod';
import { guestMember, type RetainerKind, type RetainingObject } from '../../../ipam/cluster/retainers.ts';
import { Metadata, type Resource } from '../../../kube/resource.ts';
import { DECKHOUSE, type Distribution, UPSTREAM } from '../kinds.ts';

const Network = z.object({
  name: z.string(),
  multus: z.object({ networkName: z.string(), default: z.boolean().optional() }).optional(),
});
const Interface = z.object({
  name: z.string(),
  state: z.string().optional(),
  bridge: z.object({}).optional(),
});

const Instance = z.object({
  metadata: Metadata,
  spec: z
    .object({
      networks: z.array(Network).optional(),
      domain: z
        .object({ devices: z.object({ interfaces: z.array(Interface).optional() }).optional() })
        .optional(),
    })
    .optional(),
  status: z.object({ nodeName: z.string().optional(), migrationState: z.object({}).optional() }).optional(),
});
export type Instance = Readonly<z.infer<typeof Instance>>;

const Template = z.object({ spec: z.object({ networks: z.array(Network).optional() }).optional() });

/** A stopped VM keeps the addresses of the interfaces that it would start with. */
const Machine = z
  .object({ metadata: Metadata, spec: z.object({ template: Template.optional() }).optional() })
  .transform(({ metadata, spec }): RetainingObject => {
    const networks = (spec?.template?.spec?.networks ?? []).flatMap(({ name, multus }) =>
      multus ? [{ name, ...multus }] : [],
    );
    // A default network's namespace comes from the cluster's settings, if its name has none.
    if (networks.some((one) => one.default && !one.networkName.includes('/'))) return { metadata };
    const members = networks.map(({ name, networkName }) =>
      guestMember(networkName.includes('/') ? networkName : `${metadata.namespace}/${networkName}`, name),
    );
    return { metadata, members };
  });

export interface VmKinds {
  readonly instances: Resource<Instance>;
  readonly retainer: RetainerKind;
}

/**
 * A VM's instance has its name, so that name keeps an address while either exists. An instance keeps even those of an
 * unplugged interface: its launcher's DHCP server would offer the same address if the interface came back.
 */
function kindsOf({ instances }: Distribution): VmKinds {
  const kind = instances.kind.replace(/Instance$/, '');
  const machines = { ...instances, kind, plural: `${kind.toLowerCase()}s`, schema: Machine };
  return {
    instances: { ...instances, schema: Instance },
    retainer: {
      kind,
      resources: [machines, { ...instances, schema: z.object({ metadata: Metadata }) }],
      keptWhileHeld: true,
    },
  };
}

export const VM_KINDS: readonly VmKinds[] = [UPSTREAM, DECKHOUSE].map(kindsOf);
