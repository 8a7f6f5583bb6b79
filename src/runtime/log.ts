type Write = (fields: object, message: string) => void;

/** The part of pino that the code uses. */
export interface Log {
  readonly debug: Write;
  readonly info: Write;
  readonly warn: Write;
  readonly error: Write;
}

const ignore = (): void => {};
export const silentLog: Log = { debug: ignore, info: ignore, warn: ignore, error: ignore };

/** Adds these fields to every line. */
export function withFields(log: Log, common: object): Log {
  const at =
    (level: keyof Log): Write =>
    (fields, message) =>
      log[level]({ ...common, ...fields }, message);
  return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}
