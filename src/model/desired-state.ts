import type { Sandbox } from './attachment.ts';
import type { Entry } from './plan.ts';

/** The secondary attachments that a sandbox should have. */
export interface DesiredState {
  readonly entries: readonly Entry[];
  readonly warnings: readonly string[];
}

/**
 * One way to ask for attachments, such as the Pod's annotation. It resolves to undefined while its part is not known,
 * and throws a Fault where that cannot be read. In either case no interface changes.
 * For a sandbox that is `starting` it may wait for the API server. Otherwise it answers from its watches.
 */
export type DesiredStateSource = (sandbox: Sandbox, starting: boolean) => Promise<DesiredState | undefined>;
