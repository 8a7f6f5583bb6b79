/** What can go wrong, as the `reason` of an Event or a condition. Capabilities add their own. */
export type Reason =
  | 'InvalidAnnotation'
  | 'InvalidNetwork'
  | 'NetworkNotFound'
  | 'NotAllowed'
  | 'LimitExceeded'
  | 'InterfaceInUse'
  | 'LinkNotFound'
  | 'DeviceUnavailable'
  | 'AddressUnavailable'
  | 'PluginFailed'
  | 'KernelRefused'
  | 'ApiUnavailable'
  | 'JournalFailed'
  | 'InternalError'
  | (string & {});

/** An expected failure. Its message says what is wrong and what to do; the engine adds the Pod and interface. */
export class Fault extends Error {
  override readonly name: string = 'Fault';
  readonly reason: Reason;
  /** The host link whose appearance may end this fault, so that a retry need not wait for its backoff. */
  readonly awaitsLink: string | undefined;

  constructor(reason: Reason, message: string, options: ErrorOptions & { awaitsLink?: string } = {}) {
    super(message, options);
    this.reason = reason;
    this.awaitsLink = options.awaitsLink;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function asFault(error: unknown): Fault {
  return error instanceof Fault ? error : new Fault('InternalError', messageOf(error), { cause: error });
}

/** The same fault, with its subject put before the message. */
export function faultAbout(subject: string, error: unknown): Fault {
  const { reason, message, awaitsLink } = asFault(error);
  return new Fault(reason, `${subject}: ${message}`, { cause: error, awaitsLink });
}

/** Whether a system call failed with one of these codes, such as `ENOENT`. */
export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && 'code' in error && codes.includes(String(error.code));
}
