// Renders the chart where there is no Helm. A test holds the output to Helm's own.
import { fieldOf, FUNCTIONS, isSet, type TemplateFunction } from './template-functions.ts';
import { type Action, parseTemplate, type Pipeline, type Template, type Term } from './template-syntax.ts';

/** The variables, with the cursor under the empty name and the root under `$`. */
type Scope = Map<string, unknown>;

function scopeOf(root: unknown): Scope {
  return new Map(Object.entries({ '': root, $: root }));
}

/** What one source defines, the later ones can include. */
export class Renderer {
  readonly #defined = new Map<unknown, Template>();
  readonly #functions: Readonly<Record<string, TemplateFunction>> = {
    ...FUNCTIONS,
    include: (name, root) => {
      const template = this.#defined.get(name);
      if (!template) throw new Error(`no template is named ${String(name)}`);
      return this.#run(template, scopeOf(root));
    },
  };

  render(source: string, root: object): string {
    return this.#run(parseTemplate(source), scopeOf(root));
  }

  #run(template: Template, scope: Scope): string {
    return template.map((node) => (typeof node === 'string' ? node : this.#act(node, scope))).join('');
  }

  #act({ keyword, variable, pipeline, body }: Action, scope: Scope): string {
    const value = this.#evaluate(pipeline, scope);
    const within = (cursor: unknown): string =>
      this.#run(body, new Map([...scope, ['', cursor], [variable ?? '', cursor]]));
    switch (keyword) {
      case 'if':
        return isSet(value) ? within(scope.get('')) : '';
      case 'with':
        return isSet(value) ? within(value) : '';
      case 'range':
        return Object.values(value ?? [])
          .map(within)
          .join('');
      case 'define':
        this.#defined.set(value, body);
        return '';
      case undefined:
        if (variable === undefined) return String(value);
        scope.set(variable, value);
        return '';
    }
  }

  #evaluate(pipeline: Pipeline, scope: Scope): unknown {
    let piped: unknown[] = [];
    for (const [head, ...rest] of pipeline) {
      if (!head) throw new Error('the template has an empty command');
      piped = [this.#apply(head, [...rest.map((term) => this.#apply(term, [], scope)), ...piped], scope)];
    }
    return piped[0];
  }

  #apply(term: Term, args: readonly unknown[], scope: Scope): unknown {
    if (term.kind === 'literal') return term.value;
    if (term.kind === 'group') return this.#evaluate(term.pipeline, scope);
    const [name = '', ...fields] = term.path.split('.');
    if (!scope.has(name) && !Object.hasOwn(this.#functions, name))
      throw new Error(`the template uses ${name}, which is not known`);
    const found = fields.filter(Boolean).reduce(fieldOf, this.#functions[name] ?? scope.get(name));
    return typeof found === 'function' ? Reflect.apply(found, undefined, args) : found;
  }
}
