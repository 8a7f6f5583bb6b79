import * as z from 'zod';
import type { Feature } from '../../kinds/custom-resource.ts';

const Pool = z.object({
  name: z.string().min(1).describe("What a network's `pool` key names."),
  pfs: z
    .array(z.string().regex(/^[^#\s]+(#\d+(-\d+)?(,\d+(-\d+)?)*)?$/))
    .min(1)
    .describe('PFs by link name or PCI address, each with all of its VFs or some, as in `ens1f0#2-5,7`.'),
  namespaces: z
    .array(z.string())
    .optional()
    .describe('The namespaces whose Pods may take a VF, or `*` for all. None by default.'),
});
export type Pool = Readonly<z.infer<typeof Pool>>;

export const SriovSettings = z.object({
  sriov: z
    .object({ pools: z.array(Pool).optional().describe('Kernel VFs that no device plugin owns.') })
    .optional(),
});

const VfStatus = z.object({
  index: z.int(),
  pciAddress: z.string(),
  driver: z.string().optional(),
  name: z.string().optional().describe("Its link, while that is in the host's namespace."),
  pool: z.string().optional(),
  owner: z.string().optional().describe('The Pod and interface that have it, as `namespace/pod/interface`.'),
});

const PfStatus = z.object({
  pciAddress: z.string(),
  name: z.string().optional(),
  driver: z.string().optional(),
  vendor: z.string().optional(),
  device: z.string().optional(),
  eswitchMode: z.string().describe('`legacy`, `switchdev`, or `unknown` while the card does not answer.'),
  totalVfs: z.int(),
  vfs: z.array(VfStatus),
});
export type PfStatus = Readonly<z.infer<typeof PfStatus>>;

export const SriovStatus = z.object({
  physicalFunctions: z.array(PfStatus).optional().describe("The node's SR-IOV cards and their VFs."),
});

export const sriovFeature: Feature = { settings: SriovSettings, nodeStatus: SriovStatus };
