interface Output {
  on(event: 'data', listener: (chunk: Buffer) => void): unknown;
  on(event: 'close', listener: () => void): unknown;
  destroy(): unknown;
}

/** A process in a session of its own, so that its id is also its group's. */
export interface Child {
  readonly pid: number;
  readonly stdin: {
    end(text: string): unknown;
    on(event: 'error', listener: () => void): unknown;
    destroy(): unknown;
  };
  readonly stdout: Output;
  readonly stderr: Output;
  /** Its exit code, or the name of the signal that ended it. */
  readonly exited: Promise<number | string>;
}

/** Throws where the program cannot be started. */
export type Launch = (
  program: string,
  args: readonly string[],
  env: Readonly<Record<string, string>>,
) => Child;
