// How `patchbay migration check` asks an agent, and the answer on its PatchbayNode.
import * as z from 'zod';

/** A Node annotation with this prefix and an ID asks its agent to check the path to the node that it names. */
export const CHECK_PREFIX = 'check.patchbay.dev/';

const PathCheck = z.object({
  id: z.string(),
  bytes: z.int().optional().describe('The size of the packets that were answered.'),
  problem: z.string().optional(),
});
export type PathCheck = Readonly<z.infer<typeof PathCheck>>;

export const PathCheckStatus = z.object({
  pathChecks: z.array(PathCheck).optional().describe('Answers to `patchbay migration check`.'),
});
