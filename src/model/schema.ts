import * as z from 'zod';
import { Fault, type Reason } from './fault.ts';
import { printable } from './text.ts';

/** A JSON object whose fields belong to someone else, and pass through unchanged. */
export const JsonObject = z.record(z.string(), z.unknown());
export type JsonObject = Readonly<z.infer<typeof JsonObject>>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Parses a user's value, or fails naming the field, as in `ipam.routes[0].dst: ...`. `at` is the value's own path. */
export function parseOrFault<T>(schema: z.ZodType<T>, value: unknown, reason: Reason, at = ''): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.slice(0, 3).map(({ path, message }) => {
    const steps = path.map((step) => (typeof step === 'number' ? `[${step}]` : `.${String(step)}`));
    const field = `${at}${steps.join('')}`.replace(/^\./, '');
    return field ? `${field}: ${message}` : message;
  });
  throw new Fault(reason, printable(problems.join('; ')));
}
