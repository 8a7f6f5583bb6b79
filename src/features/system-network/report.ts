// What a node reports about its system networks, on its PatchbayNode.
import * as z from 'zod';
import { PATCHBAY_NODES } from '../../kinds/patchbay-node.ts';
import { Metadata, type Resource } from '../../kube/resource.ts';

export const Problem = z.object({ reason: z.string(), message: z.string() });
export type Problem = Readonly<z.infer<typeof Problem>>;

export const Endpoint = z.object({ interface: z.string(), address: z.string(), mtu: z.int() });
export type Endpoint = Readonly<z.infer<typeof Endpoint>>;

const Report = z.object({
  name: z.string(),
  revision: z.string().describe("The SystemNetwork's UID and generation."),
  up: Endpoint.optional().describe('Present while the interface is up with its address.'),
  problem: Problem.optional().describe('Why the interface is not as the spec describes it.'),
});
export type Report = Readonly<z.infer<typeof Report>>;

const PathCheck = z.object({
  id: z.string(),
  bytes: z.int().optional().describe('The size of the packets that were answered.'),
  problem: z.string().optional(),
});
export type PathCheck = Readonly<z.infer<typeof PathCheck>>;

export const NodeStatus = z.object({
  systemNetworks: z.array(Report).optional(),
  pathChecks: z.array(PathCheck).optional().describe('Answers to `patchbay migration check`.'),
});

const Reporter = z.object({ metadata: Metadata, status: NodeStatus.optional().catch(undefined) });
export type Reporter = Readonly<z.infer<typeof Reporter>>;
export const REPORTERS: Resource<Reporter> = { ...PATCHBAY_NODES, schema: Reporter };

/** A Node annotation with this prefix and an ID asks its agent to check the path to the node that it names. */
export const CHECK_PREFIX = 'check.patchbay.dev/';

export function revisionOf({ uid, generation }: Metadata): string {
  return `${uid}/${generation}`;
}
