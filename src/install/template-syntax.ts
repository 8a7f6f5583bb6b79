// Parses the part of Go's template language that the chart uses. Anything else is an error.

export type Term =
  | { readonly kind: 'literal'; readonly value: string | number }
  /** A function's name, or fields of `.` or of a variable. */
  | { readonly kind: 'name'; readonly path: string }
  | { readonly kind: 'group'; readonly pipeline: Pipeline };

/** Each command's value is the last argument of the next. */
export type Pipeline = readonly (readonly Term[])[];

export interface Action {
  readonly keyword: 'if' | 'with' | 'range' | 'define' | undefined;
  readonly variable: string | undefined;
  readonly pipeline: Pipeline;
  readonly body: Template;
}

export type Template = (string | Action)[];

const TOKEN = /"[^"\\]*"|:=|[()|]|[$.\w]+|\S/g;
const KEYWORDS = ['if', 'with', 'range', 'define'] as const;

function readTerm(token: string, rest: string[]): Term {
  if (token === '(') return { kind: 'group', pipeline: readPipeline(rest) };
  if (/^".*"$/.test(token)) return { kind: 'literal', value: token.slice(1, -1) };
  if (/^\d+$/.test(token)) return { kind: 'literal', value: Number(token) };
  if (/^[$.\w]+$/.test(token)) return { kind: 'name', path: token };
  throw new Error(`the template has an unexpected ${token}`);
}

/** Consumes the tokens up to their end or a closing bracket. */
function readPipeline(tokens: string[]): Pipeline {
  const commands: Term[][] = [[]];
  for (let token = tokens.shift(); token !== undefined && token !== ')'; token = tokens.shift()) {
    if (token === '|') commands.push([]);
    else commands.at(-1)?.push(readTerm(token, tokens));
  }
  return commands;
}

function readAction(text: string): Action {
  const tokens = [...(text.match(TOKEN) ?? [])];
  const keyword = KEYWORDS.find((word) => word === tokens[0]);
  if (keyword) tokens.shift();
  const [variable] = tokens[1] === ':=' ? tokens.splice(0, 2) : [];
  return { keyword, variable, pipeline: readPipeline(tokens), body: [] };
}

export function parseTemplate(source: string): Template {
  const root: Template = [];
  const open = [root];
  const trimmed = source.replace(/\s*{{- /g, '{{').replace(/ -}}\s*/g, '}}');
  for (const [at, piece] of trimmed.split(/{{(.*?)}}/s).entries()) {
    if (at % 2 === 0) open.at(-1)?.push(piece);
    else if (piece.trim() === 'end') open.pop();
    else if (!piece.startsWith('/*')) {
      const action = readAction(piece);
      open.at(-1)?.push(action);
      if (action.keyword) open.push(action.body);
    }
  }
  if (open.length !== 1) throw new Error('the template has an "end" too few or too many');
  return root;
}
