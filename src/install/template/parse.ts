// Parses the subset of Go's template language that the chart uses. Anything else is an error, also in a branch
// that is not taken.
import { FUNCTIONS } from './functions.ts';
import { unsupported } from './value.ts';

export type Expression =
  | { readonly kind: 'literal'; readonly value: string | bigint }
  /** Fields of a variable. The variable of the cursor, `.`, has the empty name. */
  | { readonly kind: 'path'; readonly variable: string; readonly fields: readonly string[] }
  | { readonly kind: 'call'; readonly name: string; readonly args: readonly Expression[] }
  | { readonly kind: 'include'; readonly name: Expression; readonly data: Expression }
  | { readonly kind: 'file'; readonly get: Expression; readonly path: Expression };

export interface Action {
  readonly keyword: (typeof KEYWORDS)[number] | undefined;
  readonly variable: string | undefined;
  readonly expression: Expression;
  readonly body: Template;
}

export type Template = (string | Action)[];

const KEYWORDS = ['if', 'with', 'range', 'define'] as const;
/** An action or a comment, with the white space that its `-` marks trim. */
const ACTION =
  /(?:[ \t\r\n]*{{-[ \t\r\n]|{{)(\/\*(?:(?!\*\/).)*\*\/|(?:"[^"]*"|[^"])*?)(?:[ \t\r\n]-}}[ \t\r\n]*|}})/s;
/** An operand and a closing bracket must be followed by a separator. What is not becomes a token that nothing accepts. */
const TOKEN = /[(|]|(?:"[^"]*"|[$.\w]+|\))(?=[ \t\r\n|)]|$)|[^ \t\r\n]+/g;
const PATH = /^(?:\.|\$\w*|(?:\$\w*)?(?:\.[A-Za-z_]\w*)+)$/;

/** A bare word is a function's name. */
type Operand = Expression | string;

function readOperand(token: string, rest: string[], variables: ReadonlySet<string>): Operand {
  if (token === '(') {
    const inner = readPipeline(rest, variables);
    return rest.shift() === ')' ? inner : unsupported('a bracket that is not closed');
  }
  if (/^"[^"\\\n]*"$/.test(token)) return { kind: 'literal', value: token.slice(1, -1) };
  if (/^(0|[1-9]\d{0,5})$/.test(token)) return { kind: 'literal', value: BigInt(token) };
  if (!PATH.test(token)) return token;
  const [variable = '', ...fields] = token.split('.');
  if (!variables.has(variable)) unsupported(`the undeclared variable ${variable}`);
  return { kind: 'path', variable, fields: fields.filter(Boolean) };
}

function callOf(head: Operand, args: readonly Expression[]): Expression {
  const [first, second] = args;
  if (typeof head !== 'string') {
    if (!first) return head;
    const isFile = head.kind === 'path' && head.fields.slice(-2).join('.') === 'Files.Get' && !second;
    return isFile ? { kind: 'file', get: head, path: first } : unsupported('arguments with no function');
  }
  if (head === 'include' && first && second && args.length === 2)
    return { kind: 'include', name: first, data: second };
  const arity = head === 'include' ? 2 : (FUNCTIONS.get(head) ?? unsupported(head)).length;
  if (arity > 0 && args.length !== arity) unsupported(`${head} with ${args.length} arguments`);
  // Helm's merge writes into its first argument, which could be a map that other templates read.
  if (head === 'merge' && (first?.kind !== 'call' || first.name !== 'dict'))
    unsupported('merge into anything but a new (dict)');
  return { kind: 'call', name: head, args };
}

/** Consumes tokens up to their end or a closing bracket. Each command's value is the last argument of the next. */
function readPipeline(
  tokens: string[],
  variables: ReadonlySet<string>,
  piped: Expression[] = [],
): Expression {
  const operands: Operand[] = [];
  while (tokens.length > 0 && tokens[0] !== '|' && tokens[0] !== ')')
    operands.push(readOperand(tokens.shift() ?? '', tokens, variables));
  const [head = unsupported('an empty command'), ...args] = operands;
  const command = callOf(head, [...args.map((arg) => callOf(arg, [])), ...piped]);
  if (tokens[0] !== '|') return command;
  tokens.shift();
  return readPipeline(tokens, variables, [command]);
}

function readAction(tokens: string[], variables: ReadonlySet<string>): Action {
  const keyword = KEYWORDS.find((word) => word === tokens[0]);
  if (keyword) tokens.shift();
  if (keyword === 'define' && (tokens.length !== 1 || !tokens[0]?.startsWith('"')))
    unsupported('define without a literal name');
  const [variable] = /^\$\w+$/.test(tokens[0] ?? '') && tokens[1] === ':=' ? tokens.splice(0, 2) : [];
  const expression = readPipeline(tokens, variables);
  if (tokens.length > 0) unsupported('a bracket that was not opened');
  return { keyword, variable, expression, body: [] };
}

export function parseTemplate(source: string): Template {
  const root: Template = [];
  const open = [{ body: root, variables: new Set(['', '$']) }];
  for (const [at, piece] of source.split(ACTION).entries()) {
    const { body, variables } = open.at(-1) ?? unsupported('an "end" too many');
    if (at % 2 === 0) {
      body.push(piece.includes('{{') ? unsupported('an action that is not closed') : piece);
    } else if (/^[ \t\r\n]*end[ \t\r\n]*$/.test(piece)) {
      open.pop();
    } else if (!/^\/\*(?:(?!\*\/).)*\*\/$/s.test(piece)) {
      const action = readAction([...(piece.match(TOKEN) ?? [])], variables);
      if (action.keyword === 'define' && body !== root) unsupported('define inside a block');
      body.push(action);
      if (action.keyword)
        open.push({
          body: action.body,
          variables: new Set(action.keyword === 'define' ? ['', '$'] : variables),
        });
      if (action.variable) open.at(-1)?.variables.add(action.variable);
    }
  }
  return open.length === 1 ? root : unsupported('a block with no "end"');
}
