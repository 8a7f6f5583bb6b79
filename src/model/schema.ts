import * as z from 'zod';
import { Fault, type Reason } from './fault.ts';
import { printable } from './text.ts';

/** A JSON object whose fields belong to someone else, and pass through unchanged. */
export const JsonObject = z.record(z.string(), z.unknown());
export type JsonObject = Readonly<z.infer<typeof JsonObject>>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Names the fields, as in `ipam.routes[0].dst: ...`. `at` is the path of the value that has the issues. */
export function faultOfIssues(issues: readonly z.core.$ZodIssue[], reason: Reason, at = ''): Fault {
  const problems = issues.slice(0, 3).map(({ path, message }) => {
    const steps = path.map((step) => (typeof step === 'number' ? `[${step}]` : `.${String(step)}`));
    const field = `${at}${steps.join('')}`.replace(/^\./, '');
    return field ? `${field}: ${message}` : message;
  });
  return new Fault(reason, printable(problems.join('; ')));
}

export function parseOrFault<T>(schema: z.ZodType<T>, value: unknown, reason: Reason, at = ''): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  throw faultOfIssues(parsed.error.issues, reason, at);
}
