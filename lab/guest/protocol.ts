// What `enter` and the guest's attendant say to each other: one JSON object a line, over a serial port.

export type Order =
  | { readonly id: string; readonly command: readonly string[]; readonly stdinBase64: string }
  | { readonly id: string; readonly signal: NodeJS.Signals };

/** Any number with output, then one with the exit status. */
export interface Report {
  readonly id: string;
  readonly stdout?: string;
  readonly stderr?: string;
  readonly code?: number;
}

/** The `id` of the report that the attendant sends unasked, once the guest has booted. */
export const BOOTED = 'booted';

/** Holds a file for each Pod that the kubelet's stand-in lists, in the shape of the API's `PodResources`. */
export const GRANTS = '/run/grants';

// oxlint-disable-next-line typescript/no-unsafe-return
export const decode = <T extends Order | Report>(line: string): T => JSON.parse(line);

export const encode = (message: Order | Report) => `${JSON.stringify(message)}\n`;
