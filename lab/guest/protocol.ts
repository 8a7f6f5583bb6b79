// What a client and the guest's exec server say to each other: one JSON object a line, over a serial port.

export type Request =
  | { readonly id: string; readonly command: readonly string[]; readonly stdin: string }
  | { readonly id: string; readonly signal: NodeJS.Signals };

/** Any number with output, then one with the exit status. */
export interface Reply {
  readonly id: string;
  readonly stdout?: string;
  readonly stderr?: string;
  readonly code?: number;
}

/** The `id` of the reply that the exec server sends unasked, once the guest has booted. */
export const BOOTED = 'booted';

/** Holds a file for each Pod that the kubelet's stand-in lists, in the shape of the API's `PodResources`. */
export const GRANTS = '/run/grants';

// oxlint-disable-next-line typescript/no-unsafe-return
export const decode = <T extends Request | Reply>(line: string): T => JSON.parse(line);

export const encode = (message: Request | Reply) => `${JSON.stringify(message)}\n`;
