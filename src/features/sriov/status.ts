import * as z from 'zod';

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
