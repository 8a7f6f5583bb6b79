// The functions of Go's templates and of Helm that the chart may use.
import { format } from 'node:util';
import { isObject } from '../model/schema.ts';

export type TemplateFunction = (...args: unknown[]) => unknown;

/** As in Go, an empty list or map is false. */
export function isSet(value: unknown): boolean {
  return typeof value === 'object' && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

export function fieldOf(value: unknown, key: unknown): unknown {
  return isObject(value) ? value[String(key)] : undefined;
}

export const FUNCTIONS: Readonly<Record<string, TemplateFunction>> = {
  default: (fallback, value) => (isSet(value) ? value : fallback),
  dict: (...pairs) =>
    Object.fromEntries(pairs.flatMap((key, at) => (at % 2 ? [] : [[String(key), pairs[at + 1]] as const]))),
  eq: (a, b) => a === b,
  fromJson: (text): unknown => JSON.parse(String(text)),
  index: fieldOf,
  list: (...items) => items,
  merge: (...maps) =>
    Object.fromEntries(
      maps
        .filter(isObject)
        .toReversed()
        .flatMap((map) => Object.entries(map)),
    ),
  nindent: (width, text) => `\n${String(text)}`.replaceAll('\n', `\n${' '.repeat(Number(width))}`),
  printf: (pattern, ...args) => format(pattern, ...args),
  toJson: (value) => JSON.stringify(value ?? null),
};
