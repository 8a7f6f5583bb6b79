import * as z from 'zod';
import { parseOrFault } from '../../model/schema.ts';
import type { Spec } from './system-network.ts';

export const Labels = z.record(z.string(), z.string());
export type Labels = Readonly<z.infer<typeof Labels>>;

export const Requirement = z.object({
  key: z.string(),
  operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist', 'Gt', 'Lt']),
  values: z.array(z.string()).optional(),
});
export type Requirement = Readonly<z.infer<typeof Requirement>>;

const Selector = z.strictObject({
  matchLabels: Labels.optional(),
  matchExpressions: z.array(Requirement).optional(),
});

export function requiring(labels: Labels = {}): Requirement[] {
  return Object.entries(labels).map(([key, value]) => ({ key, operator: 'In', values: [value] }));
}

export function meets(requirements: readonly Requirement[], labels: Labels = {}): boolean {
  return requirements.every(({ key, operator, values = [] }) => {
    const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
    const listed = value !== undefined && values.includes(value);
    return {
      In: listed,
      NotIn: !listed,
      Exists: value !== undefined,
      DoesNotExist: value === undefined,
      Gt: Number(value) > Number(values[0]),
      Lt: Number(value) < Number(values[0]),
    }[operator];
  });
}

/** Throws a Fault for a selector that is malformed. */
export function selectorOf({ nodeSelector = {} }: Spec): Requirement[] {
  const read = <T>(schema: z.ZodType<T>): T =>
    parseOrFault(schema, nodeSelector, 'InvalidSpec', 'spec', 'nodeSelector');
  if (!('matchLabels' in nodeSelector || 'matchExpressions' in nodeSelector)) return requiring(read(Labels));
  const { matchLabels, matchExpressions = [] } = read(Selector);
  return [...requiring(matchLabels), ...matchExpressions];
}
