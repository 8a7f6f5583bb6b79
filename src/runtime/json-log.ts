import { destination, pino } from 'pino';
import type { Log } from './log.ts';

/** JSON lines on standard error, written at once so that a kill loses none. */
export function openLog(level: string): Log {
  const formatters = { level: (label: string) => ({ level: label }) };
  const stream = destination({ fd: 2, sync: true });
  // A full disk must not end the process that would report it.
  stream.on('error', () => {});
  return pino({ level, base: undefined, formatters, timestamp: pino.stdTimeFunctions.isoTime }, stream);
}
