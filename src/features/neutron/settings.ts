import * as z from 'zod';

const names = z.array(z.string().min(1));

const Grant = z.object({
  namespaces: names.describe('Names, or "*" for all.'),
  networks: names.describe('Neutron networks, by name or ID.'),
  allowMac: z.boolean().optional().describe('Whether a Pod may choose its MAC.'),
  projects: names
    .optional()
    .describe(
      "Projects that may own the ports, by name or ID; the first is the default. If absent, the credentials' own.",
    ),
});
export type Grant = Readonly<z.infer<typeof Grant>>;

const PhysicalNetwork = z.object({
  name: z.string().min(1).describe("Neutron's name for it."),
  resources: names.optional().describe("Device plugins' resources whose VFs are on it."),
  pfs: names.optional().describe('PFs that are on it, by link name or PCI address.'),
});
export type PhysicalNetwork = Readonly<z.infer<typeof PhysicalNetwork>>;

const Neutron = z.object({
  secretName: z.string().min(1).describe("A Secret in Patchbay's namespace with the key clouds.yaml."),
  cloud: z.string().optional().describe('The entry of clouds.yaml to use, where it has several.'),
  physicalNetworks: z.array(PhysicalNetwork).optional(),
  grants: z.array(Grant).optional().describe('What each namespace may use. Nothing by default.'),
  resyncSeconds: z
    .int()
    .min(1)
    .optional()
    .describe("How often the cluster's ports are listed; 15 by default."),
});
export type Neutron = Readonly<z.infer<typeof Neutron>>;

export const NeutronSettings = z.object({
  neutron: Neutron.optional().describe('OpenStack Neutron as an address source.'),
});

export function grantsOf(settings: Neutron | undefined, namespace: string): Grant[] {
  return (settings?.grants ?? []).filter(({ namespaces }) =>
    namespaces.some((granted) => granted === '*' || granted === namespace),
  );
}

export const TURNED_OFF =
  "Patchbay is installed without Neutron's rights; set the chart's value rbac.neutron to true";
