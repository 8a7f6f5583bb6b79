// Reads files of Kubernetes objects, and finds the line that a field is on.
import { readFileSync } from 'node:fs';
import YAML, { type Document, isMap, isNode, isScalar, isSeq, type Node, type Scalar } from 'yaml';
import { Fault, type FieldPath, hasCode, messageOf, type TextPosition } from '../../model/fault.ts';
import type { Finding } from '../../validation/finding.ts';

type Target = Pick<Finding, 'path' | 'position'>;

export interface Parsed {
  readonly document: Document.Parsed;
  /** Where in the file the document's own offsets count from. */
  readonly base: number;
}

/** `-` is standard input. Windows' tools write a BOM, and PowerShell UTF-16. */
export function readText(file: string): string {
  try {
    const bytes = readFileSync(file === '-' ? 0 : file);
    const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[bytes.toString('hex', 0, 2)];
    const text =
      encoding === 'utf-16be'
        ? bytes.swap16().toString('utf16le')
        : bytes.toString(encoding ? 'utf16le' : 'utf8');
    return text.replace(/^\uFEFF/gm, '').replace(/\r\n?/g, '\n');
  } catch (error) {
    throw new Fault('InvalidArgument', hasCode(error, 'ENOENT') ? 'there is no such file' : messageOf(error));
  }
}

/** kubectl also takes JSON objects one after another, which YAML does not. */
function startsOfObjects(text: string): number[] {
  const starts = [0];
  if (!/^\s*{/.test(text)) return starts;
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(/"(?:[^"\\]|\\.)*"|[{}]/g)) {
    if (token === '{') depth++;
    if (token === '}' && --depth === 0 && /^\s*{/.test(text.slice(index + 1, index + 200)))
      starts.push(index + 1);
  }
  return starts;
}

export function parseDocuments(text: string): Parsed[] {
  const starts = startsOfObjects(text);
  return starts.flatMap((base, at) =>
    YAML.parseAllDocuments(text.slice(base, starts[at + 1]), { version: '1.1', prettyErrors: false }).map(
      (document) => ({
        document,
        base,
      }),
    ),
  );
}

/** The deepest node on the path, and the offset of its key. */
function descend(root: unknown, path: FieldPath): { node: Node | undefined; offset: number } {
  let node = isNode(root) ? root : undefined;
  let offset = node?.range?.[0] ?? 0;
  for (const step of path) {
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && key.value === step) : undefined;
    const next: unknown = isSeq(node) && typeof step === 'number' ? node.items[step] : pair?.value;
    // A list of one plugin has no `plugins[0]` in its paths, and a lone entry no list around it.
    const only: unknown = isMap(node) && !pair ? node.getIn(['plugins', 0], true) : undefined;
    if (isMap(only) && only.has(step)) return descend(only, path.slice(path.indexOf(step)));
    if (!isNode(next)) continue;
    offset = (isNode(pair?.key) ? pair.key : next).range?.[0] ?? offset;
    node = next;
  }
  return { node, offset };
}

/** Where in a string of JSON the finding points. */
function offsetWithin(json: string, { path, position }: Target): number | undefined {
  if (!position) return path && descend(YAML.parseDocument(json).contents, path).offset;
  const linesBefore = json.split('\n').slice(0, position.line - 1);
  return linesBefore.reduce((sum, line) => sum + line.length + 1, 0) + position.column - 1;
}

/** YAML changes a string's spaces and escapes, but keeps its other characters in order. */
function offsetInSource(source: string, { range, type, value }: Scalar, within: number): number {
  const [start = 0, end = 0] = range ?? [];
  const from = type?.startsWith('BLOCK') ? source.indexOf('\n', start) : start + Number(type !== 'PLAIN');
  const character =
    { QUOTE_DOUBLE: /\\[nrt\s]|(\\u\w{4}|\\.|\S)/g, QUOTE_SINGLE: /(''|\S)/g }[String(type)] ?? /(\S)/g;
  const characters = [...source.slice(from, end).matchAll(character)].filter(([, visible]) => visible);
  const before = String(value).slice(0, within).replace(/\s/g, '').length;
  return from + ((characters[before] ?? characters.at(-1))?.index ?? 0);
}

/** The offset in the file of a field or, given a target, of that part of the field's value. */
export function locate(
  text: string,
  { document, base }: Parsed,
  field: FieldPath,
  target: Target = {},
): number {
  const { node, offset } = descend(document.contents, field);
  if (isMap(node) && target.path) return base + descend(node, target.path).offset;
  if (!isScalar(node) || typeof node.value !== 'string') return base + offset;
  const within = offsetWithin(node.value, target);
  return base + (within === undefined ? offset : offsetInSource(text.slice(base), node, within));
}

export function positionOf(text: string, offset: number): TextPosition {
  const lines = text.slice(0, offset).split('\n');
  return { line: lines.length, column: (lines.at(-1)?.length ?? 0) + 1 };
}
