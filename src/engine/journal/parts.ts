// A record's large parts, which come from a NAD and recur in each of its attachments and in each write.
// A file has each once, as the line `[digest, value]`, and its records have the digest in the value's place.
import { hash } from 'node:crypto';
import { memoized } from '../../model/memo.ts';
import type { SandboxRecord } from '../../model/record.ts';
import { isObject } from '../../model/schema.ts';

/** From an attachment. */
const PLACES = [
  ['spec', 'network', 'config'],
  ['spec', 'network', 'annotations'],
  ['lease', 'routes'],
  ['result', 'routes'],
];
const LARGE_BYTES = 1024;

export interface Part {
  readonly digest: string;
  readonly bytes: number;
  readonly value: object;
}

const partOf = memoized((value: object): Part | undefined => {
  const text = JSON.stringify(value);
  const bytes = Buffer.byteLength(text);
  if (bytes < LARGE_BYTES) return undefined;
  return { digest: hash('sha256', text, 'base64url'), bytes, value };
});

function replacedAt(
  value: unknown,
  place: string[],
  replace: (found: unknown) => unknown,
  depth = 0,
): unknown {
  const key = place[depth];
  if (key === undefined) return replace(value);
  if (!isObject(value) || !(key in value)) return value;
  const inner = replacedAt(value[key], place, replace, depth + 1);
  return inner === value[key] ? value : { ...value, [key]: inner };
}

function withPlaces(record: unknown, replace: (found: unknown) => unknown): unknown {
  const inAttachment = (attachment: unknown): unknown =>
    PLACES.reduce((value, place) => replacedAt(value, place, replace), attachment);
  return replacedAt(record, ['attachments'], (all) => (Array.isArray(all) ? all.map(inAttachment) : all));
}

/** A record's line, and the parts that it refers to. */
export function split(record: SandboxRecord): { line: string; parts: Part[] } {
  const parts = new Map<string, Part>();
  const rest = withPlaces(record, (value) => {
    const part = typeof value === 'object' && value ? partOf(value) : undefined;
    if (part) parts.set(part.digest, part);
    return part?.digest ?? value;
  });
  return { line: `${JSON.stringify(rest)}\n`, parts: [...parts.values()] };
}

export function linesOf(parts: readonly Part[]): string {
  return parts.map(({ digest, value }) => `${JSON.stringify([digest, value])}\n`).join('');
}

/** The record with its parts in place. Throws if the file's lines lack one of them. */
export function joined(record: unknown, lines: readonly string[]): unknown {
  const values = new Map<string, unknown>();
  const read = (digest: string): unknown => {
    const start = `[${JSON.stringify(digest)},`;
    const line = lines.find((one) => one.startsWith(start));
    if (!line) throw new Error(`it lacks its part ${digest}`);
    return JSON.parse(line.slice(start.length, -1));
  };
  return withPlaces(record, (found) => {
    if (typeof found !== 'string') return found;
    if (!values.has(found)) values.set(found, read(found));
    return values.get(found);
  });
}
