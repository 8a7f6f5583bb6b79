// Renders the chart where there is no Helm. It gives exactly Helm's text or throws, which
// test/package/template.test.ts checks with random templates.
import { asText, FUNCTIONS } from './functions.ts';
import { type Action, type Expression, parseTemplate, type Template } from './parse.ts';
import {
  type Dict,
  fieldOf,
  isTrue,
  print,
  sortedEntries,
  typeOf,
  unsupported,
  type Value,
} from './value.ts';

/** The variables, with the cursor under the empty name and the root under `$`. */
function scopeOf(root: Value): Dict {
  return new Map(Object.entries({ '': root, $: root }));
}

function itemsOf(value: Value): Value[] {
  if (value instanceof Map) return sortedEntries(value).map(([, item]) => item);
  return Array.isArray(value) ? value : unsupported(`range over ${typeOf(value)}`);
}

/** A template can include those that were defined before it, also by an earlier call of `render`. */
export class Renderer {
  readonly #defined = new Map<string, Template>();

  render(source: string, root: Value): string {
    const text = this.#run(parseTemplate(source), scopeOf(root));
    // Helm deletes these words from its output, wherever they came from.
    return text.includes('<no value>') ? unsupported('the text <no value>') : text;
  }

  #run(template: Template, scope: Dict): string {
    return template.map((node) => (typeof node === 'string' ? node : this.#act(node, scope))).join('');
  }

  #act({ keyword, variable, expression, body }: Action, scope: Dict): string {
    const value = this.#evaluate(expression, scope);
    const runBody = (cursor: Value, bound: Value): string => {
      const inner = new Map(scope).set('', cursor);
      if (variable) inner.set(variable, bound);
      return this.#run(body, inner);
    };
    switch (keyword) {
      case 'if':
        return isTrue(value) ? runBody(scope.get('') ?? null, value) : '';
      case 'with':
        return isTrue(value) ? runBody(value, value) : '';
      case 'range':
        return itemsOf(value)
          .map((item) => runBody(item, item))
          .join('');
      case 'define':
        if (this.#defined.has(asText(value))) unsupported(`a second definition of "${asText(value)}"`);
        this.#defined.set(asText(value), body);
        return '';
      case undefined:
        if (variable === undefined) return print(value);
        scope.set(variable, value);
        return '';
    }
  }

  #evaluate(expression: Expression, scope: Dict): Value {
    const evaluate = (inner: Expression): Value => this.#evaluate(inner, scope);
    switch (expression.kind) {
      case 'literal':
        return expression.value;
      case 'path':
        return expression.fields.reduce(fieldOf, scope.get(expression.variable) ?? null);
      case 'call':
        return (FUNCTIONS.get(expression.name) ?? unsupported(expression.name))(
          ...expression.args.map(evaluate),
        );
      case 'include': {
        const name = asText(evaluate(expression.name));
        const template = this.#defined.get(name) ?? unsupported(`"${name}" before its definition`);
        return this.#run(template, scopeOf(evaluate(expression.data)));
      }
      case 'file': {
        const read = evaluate(expression.get);
        if (typeof read !== 'function') unsupported(`${typeOf(read)} as a function`);
        return read(asText(evaluate(expression.path)));
      }
    }
  }
}
