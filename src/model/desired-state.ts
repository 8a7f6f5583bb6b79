import type { PodRef, Sandbox, Selection } from './attachment.ts';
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

export interface Revised {
  readonly selections: readonly Selection[];
  readonly warnings: readonly string[];
}

export interface RevisionRequest {
  readonly pod: PodRef;
  /** The sandbox's ID, unless it is starting. */
  readonly running?: string;
  /** True where the one selection replaces the primary network. */
  readonly primary?: boolean;
}

/**
 * Corrects what a Pod's annotation asks for, from what a feature knows of the Pod's controller. The result is resolved and
 * checked like the annotation itself. A Fault fails a start, and leaves a running sandbox's interfaces as they are.
 */
export type Reviser = (selections: readonly Selection[], request: RevisionRequest) => Promise<Revised>;
