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

export type FieldPath = readonly (string | number)[];

interface FaultOptions extends ErrorOptions {
  readonly awaitsLink?: string;
  readonly path?: FieldPath;
}

/** An expected failure. Its message says what is wrong and what to do; the engine adds the Pod and interface. */
export class Fault extends Error {
  override readonly name: string = 'Fault';
  readonly reason: Reason;
  /** The host link whose appearance may end this fault, so that a retry need not wait for its backoff. */
  readonly awaitsLink: string | undefined;
  /** The field that is wrong, from the root of the value that was being read. */
  readonly path: FieldPath | undefined;

  constructor(reason: Reason, message: string, options: FaultOptions = {}) {
    super(message, options);
    this.reason = reason;
    this.awaitsLink = options.awaitsLink;
    this.path = options.path;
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
  const { reason, message, awaitsLink, path } = asFault(error);
  return new Fault(reason, `${subject}: ${message}`, { cause: error, awaitsLink, path });
}

/** Whether a system call failed with one of these codes, such as `ENOENT`. */
export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && 'code' in error && codes.includes(String(error.code));
}
