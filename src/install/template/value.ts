// The data that a template works on, with Go's rules for truth, printing and JSON.
import { inspect } from 'node:util';
import { isObject } from '../../model/schema.ts';

/** An object of Helm's, such as `.Release`. It lacks some of Helm's fields, so it can only be read by field. */
export class Builtin {
  readonly fields: Dict;

  constructor(fields: Readonly<Record<string, Value>>) {
    this.fields = new Map(Object.entries(fields));
  }
}

export type Dict = Map<string, Value>;
type ReadFile = (path: string) => string;
/** A bigint is Go's `int`, from a literal. A number is a `float64` from a file or an `int64` from `--set`. */
export type Value = null | boolean | string | bigint | number | Value[] | Dict | Builtin | ReadFile;

export function unsupported(what: string): never {
  throw new Error(`the template uses ${what}, which only Helm can render`);
}

export function typeOf(value: Value): string {
  if (value === null) return 'null';
  if (Array.isArray(value)) return 'a list';
  if (value instanceof Map) return 'a map';
  if (value instanceof Builtin || typeof value === 'function') return 'a built-in object';
  return typeof value === 'bigint' ? 'an integer' : `a ${typeof value}`;
}

function checkedText(text: string): string {
  return /\p{Surrogate}/u.test(text) ? unsupported('text that is not Unicode') : text;
}

export function valueFrom(json: unknown): Value {
  if (json === null || typeof json === 'boolean') return json;
  if (typeof json === 'string') return checkedText(json);
  if (typeof json === 'number' && Math.abs(json) <= Number.MAX_SAFE_INTEGER && !Object.is(json, -0))
    return json;
  if (Array.isArray(json)) return json.map(valueFrom);
  if (!isObject(json) || Object.getPrototypeOf(json) !== Object.prototype)
    return unsupported(`the value ${inspect(json)}`);
  return new Map(Object.entries(json).map(([key, inner]) => [checkedText(key), valueFrom(inner)]));
}

export function isTrue(value: Value): boolean {
  if (Array.isArray(value)) return value.length > 0;
  if (value instanceof Map) return value.size > 0;
  if (value instanceof Builtin || typeof value === 'function')
    unsupported('a built-in object as a condition');
  return Boolean(value);
}

/** Helm would go on with an empty value, which hides a misspelt name. */
export function fieldOf(value: Value, key: string): Value {
  const fields = value instanceof Builtin ? value.fields : value;
  if (!(fields instanceof Map)) unsupported(`the field "${key}" of ${typeOf(value)}`);
  return fields.get(key) ?? unsupported(`the missing value "${key}"`);
}

/** Go orders keys by their UTF-8 bytes. */
export function sortedEntries(dict: Dict): [string, Value][] {
  return [...dict].sort(([a], [b]) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
}

export function print(value: Value): string {
  if (typeof value === 'string' || typeof value === 'boolean' || typeof value === 'bigint')
    return String(value);
  // Helm prints a million as 1e+06 if it came from a file, and as 1000000 if it came from `--set`.
  if (typeof value === 'number' && Number.isInteger(value) && Math.abs(value) < 1e6) return String(value);
  return unsupported(`${typeof value === 'number' ? value : typeOf(value)} as text without toJson`);
}

export function toJson(value: Value): string {
  if (Array.isArray(value)) return `[${value.map(toJson).join(',')}]`;
  if (value instanceof Map) {
    const members = sortedEntries(value).map(([key, inner]) => `${toJson(key)}:${toJson(inner)}`);
    return `{${members.join(',')}}`;
  }
  if (value instanceof Builtin || typeof value === 'function') unsupported('a built-in object as JSON');
  if (typeof value !== 'string') return String(value);
  return JSON.stringify(value).replace(
    /[<>&\u2028\u2029]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
