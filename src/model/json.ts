import JSON5 from 'json5';
import { Fault, messageOf, type Reason, type TextPosition } from './fault.ts';
import { MAX_JSON_DEPTH } from './limits.ts';
import { printable, quote } from './text.ts';

function nestsDeeperThan(value: unknown, levels: number): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return levels === 0 || Object.values(value).some((inner) => nestsDeeperThan(inner, levels - 1));
}

function positionOf(error: unknown): TextPosition | undefined {
  if (!(error instanceof SyntaxError && 'lineNumber' in error && 'columnNumber' in error)) return undefined;
  return { line: Number(error.lineNumber), column: Number(error.columnNumber) };
}

function parseLeniently(text: string, reason: Reason): unknown {
  try {
    return JSON5.parse(text, (key, value: unknown) => {
      // Either would reach a plugin as null.
      if (typeof value === 'number' && !Number.isFinite(value)) throw new Error(`${quote(key)} is ${value}`);
      return value;
    });
  } catch (error) {
    const cause = messageOf(error).replace(/^JSON5: (.*) at (\d+):(\d+)$/s, '$1 at line $2, column $3');
    throw new Fault(reason, `not valid JSON: ${printable(cause)}`, { position: positionOf(error) });
  }
}

/**
 * Reads JSON, also as people and templates write it: with a BOM, comments, trailing commas, single quotes
 * or bare keys. An error gives the position.
 */
export function parseJson(text: string, reason: Reason): unknown {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    value = parseLeniently(text, reason);
  }
  if (nestsDeeperThan(value, MAX_JSON_DEPTH)) {
    throw new Fault('LimitExceeded', `JSON is nested deeper than the limit of ${MAX_JSON_DEPTH} levels`);
  }
  return value;
}
