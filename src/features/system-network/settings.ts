import * as z from 'zod';

const names = z.array(z.string().min(1));

const Grant = z.object({
  namespaces: names.describe('Names, or "*" for all.'),
  networks: names.describe('SystemNetworks, by name.'),
});
export type Grant = Readonly<z.infer<typeof Grant>>;

export const SystemNetworkSettings = z.object({
  systemNetworks: z
    .object({ grants: z.array(Grant).optional().describe('Whose Pods may join which. None by default.') })
    .optional(),
});
export type SystemNetworkSettings = Readonly<z.infer<typeof SystemNetworkSettings>>;
