// The functions of Go and Helm that the chart may use. Each refuses the arguments for which it could differ from Helm's.
import { type Dict, fieldOf, isTrue, toJson, typeOf, unsupported, type Value, valueFrom } from './value.ts';

export function asText(value: Value): string {
  return typeof value === 'string' ? value : unsupported(`${typeOf(value)} in place of a string`);
}

function asDict(value: Value): Dict {
  return value instanceof Map ? value : unsupported(`${typeOf(value)} in place of a map`);
}

function dict(...pairs: Value[]): Dict {
  if (pairs.length % 2 === 1) unsupported('dict with a key that has no value');
  const entries: Dict = new Map();
  for (let at = 0; at < pairs.length; at += 2) entries.set(asText(pairs[at] ?? null), pairs[at + 1] ?? null);
  return entries;
}

/** Go refuses to compare an int with a float64, and a number from the values may be either. */
function eq(a: Value, b: Value): boolean {
  return typeof a === 'boolean' && typeof b === 'boolean' ? a === b : asText(a) === asText(b);
}

/** For maps of strings, such as labels. The first value that is not empty wins. */
function merge(...maps: Value[]): Dict {
  const merged: Dict = new Map();
  for (const [key, value] of maps.flatMap((map) => [...asDict(map)])) {
    const text = asText(value);
    if (!merged.get(key)) merged.set(key, text);
  }
  return merged;
}

function nindent(width: Value, text: Value): string {
  if (typeof width !== 'bigint') unsupported(`nindent with ${typeOf(width)} in place of a literal width`);
  return `\n${asText(text)}`.replaceAll('\n', `\n${' '.repeat(Number(width))}`);
}

function printf(...args: Value[]): string {
  const [pattern = unsupported('printf with no format'), ...texts] = args.map(asText);
  const pieces = pattern.split('%s');
  if (pieces.some((piece) => piece.includes('%'))) unsupported('printf with a verb other than %s');
  if (pieces.length !== texts.length + 1) unsupported('printf with too few or too many arguments');
  return pieces.map((piece, at) => piece + (texts[at] ?? '')).join('');
}

/** A function takes exactly the parameters that it declares, or any number if it has only a rest parameter. */
export const FUNCTIONS = new Map(
  Object.entries<(...args: Value[]) => Value>({
    default: (fallback, value) => (isTrue(value) ? value : fallback),
    dict,
    eq,
    fromJson: (text) => asDict(valueFrom(JSON.parse(asText(text)))),
    index: (map, key) => fieldOf(asDict(map), asText(key)),
    list: (...items) => items,
    merge,
    nindent,
    not: (value) => !isTrue(value),
    printf,
    toJson,
  }),
);
