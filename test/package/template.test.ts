// The renderer of `patchbay manifests` against Helm: whatever it accepts, Helm renders to the same text.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { scratchFolder } from '../../lab/build.ts';
import { run } from '../../lab/process.ts';
import { ensureHelm } from '../../lab/setup/programs.ts';
import { Renderer } from '../../src/install/template/render.ts';
import { valueFrom } from '../../src/install/template/value.ts';

const SEED = Number(process.env.PATCHBAY_TEMPLATE_SEED ?? 1);
const CASES = 6000;
const HELPERS = '{{ define "json" }}{{ toJson . }} {{ toJson $ }}{{ end }}';

const pick = fc.constantFrom;
const joined = (...parts) =>
  fc.tuple(...parts.map((part) => (typeof part === 'string' ? pick(part) : part))).map((all) => all.join(''));
const mostly = (usual, rare) => fc.oneof({ arbitrary: usual, weight: 15 }, { arbitrary: rare, weight: 1 });

const text = fc.string({
  unit: pick(...Array.from('aZ0 <>&"\\%$\n\t\b\u001b\u00e9\u2028\uff5e\u{1f600}')),
  maxLength: 4,
});
const key = pick('a', 'b', 'B', '10', '9', '\uff5e', '\u{1f600}');
const number = pick(0, 1, -1, 999_999, 1e6, -1e6, 0.5, 1e-7, 123_456.789, 2 ** 53 - 1);
const scalar = fc.oneof(text, number, fc.boolean());
const mapOf = (value) => fc.dictionary(key, value, { maxKeys: 4, noNullPrototype: true });
const values = fc.record(
  {
    text,
    number,
    count: pick(0, 7, 999_999, 1_000_000),
    flag: fc.boolean(),
    labels: mapOf(text),
    map: mapOf(fc.oneof(scalar, mapOf(scalar))),
    list: fc.array(fc.oneof(scalar, pick(null), mapOf(scalar)), { maxLength: 3 }),
  },
  { noNullPrototype: true },
);

// Mostly well typed, so that enough is accepted, and now and then of any type or malformed.
const { template } = fc.letrec((tie) => {
  const call = (name, ...args) => {
    const words = (list) => list.flatMap((arg) => [' ', arg]);
    return fc.oneof(
      joined(`(${name}`, ...words(args), ')'),
      joined('(', args.at(-1), pick(' | ', '|'), name, ...words(args.slice(0, -1)), ')'),
    );
  };
  const nested = (...choices) => fc.oneof({ maxDepth: 2, depthIdentifier: 'expression' }, ...choices);
  const string = mostly(tie('string'), tie('any'));
  const map = mostly(tie('map'), tie('any'));
  const action = (...parts) =>
    joined(
      mostly(pick('{{ ', '{{', '{{- ', '{{-\n'), pick('{{-', '{{{')),
      ...parts,
      pick(' }}', '}}', ' -}}', '\t-}}'),
    );
  const block = (keyword, value) =>
    joined(action(keyword, pick(' ', ' $x := '), value), tie('template'), action('end'));
  return {
    string: nested(
      pick('$.text', '""', '"a"', '"10"', '"}}"', '" -}} "', '"<no value>"'),
      call('toJson', tie('any')),
      call('default', string, string),
      call('nindent', mostly(pick('0', '2'), pick('$.count', '$.number', '-1', '010')), string),
      call(
        'printf',
        mostly(pick('"%s"', '"a%s:"'), pick('"%q"', '"%d"', '"%%s"', '"%5s"', '"%s%s"', '""')),
        string,
      ),
      call('include', '"json"', tie('any')),
    ),
    map: nested(
      pick('$.labels', '$.map', 'dict', '(dict "a" "y" "b" "")'),
      call('dict', string, string),
      call('dict', '"b"', tie('any'), string, string),
      call('merge', pick('(dict)', '(dict "a" "")', '(dict "b" "x")', '$.labels'), map, map),
      call('fromJson', call('toJson', map)),
    ),
    any: nested(
      pick('.', '$', '$x', '$.number', '$.count', '$.flag', '$.list', '0', '12'),
      pick('.a', '.text', '$x.a', '$.map.a', '$.map.a.b', '$.absent'),
      tie('string'),
      tie('map'),
      call('list', tie('any'), tie('any')),
      call('eq', string, string),
      call('not', tie('any')),
      call('eq', tie('any'), tie('any')),
      call('default', tie('any'), tie('any')),
      call('index', map, pick('"a"', '"10"', '0')),
    ),
    malformed: pick(
      'else',
      'end',
      '',
      '(',
      ')',
      '"a""b"',
      '"a" "b"',
      '1 | 2',
      'toJson(1)',
      '(dict).a',
      '$x = 1',
      '$y',
      '1.5',
      'nil',
      '`a`',
      '"\\t"',
      '$.text.',
      '.1',
      'toJson',
      'dict "a" | toJson',
      'list |',
      '/* a */ 1',
      '\u00a01',
    ),
    node: fc.oneof(
      { maxDepth: 2, depthIdentifier: 'block' },
      pick('a', ' ', '\n\t', '\u00a0', '\f', '}}', '-', '{{/* }} */}}', '{{- /* " */ -}}'),
      action(mostly(string, tie('malformed'))),
      action('toJson ', tie('any')),
      action('toJson ', tie('map')),
      action(tie('any')),
      action('$x := ', tie('any')),
      block(pick('if', 'with'), tie('any')),
      block('range', mostly(fc.oneof(pick('$.list'), tie('map')), tie('any'))),
    ),
    template: fc.array(tie('node'), { minLength: 1, maxLength: 3 }).map((nodes) => nodes.join('')),
  };
});

/** Undefined where the renderer refuses. */
function ownText(source, data) {
  try {
    return new Renderer().render(HELPERS + source, valueFrom(data));
  } catch (error) {
    if (error.message.startsWith('the template uses') || error instanceof SyntaxError) return undefined;
    throw error;
  }
}

/** One run for all cases. `count` comes from `--set`, which makes it an int64 where a file's numbers are float64. */
async function helmTexts(cases) {
  using chart = scratchFolder('template');
  const write = (path, content) => writeFileSync(join(chart.path, path), content);
  mkdirSync(join(chart.path, 'templates'));
  write('Chart.yaml', '{apiVersion: v2, name: cases, version: 1.0.0}');
  write('templates/_helpers.tpl', HELPERS);
  const data = JSON.stringify({ cases: cases.map((one) => one.data) });
  write('given.yaml', data.replaceAll('\u2028', '\\u2028'));
  write(
    'templates/_cases.tpl',
    cases.map(({ source }, at) => `{{ define "case-${at}" }}${source}{{ end }}`).join('\n'),
  );
  write(
    'templates/all.yaml',
    'texts:{{ range $at, $data := .Values.cases }}\n- "{{ include (printf "case-%d" $at) $data | replace "<no value>" "" | b64enc }}"{{ end }}',
  );
  const counts = cases.map((one, at) => `cases[${at}].count=${one.data.count}`).join(',');
  const output = await run(
    [await ensureHelm(), 'template', chart.path, '-f', join(chart.path, 'given.yaml'), '--set', counts],
    { env: { HOME: chart.path } },
  );
  return [...output.matchAll(/^- "(.*)"$/gm)].map(([, encoded]) => Buffer.from(encoded, 'base64').toString());
}

test('a random template is either refused or rendered exactly as by Helm', async () => {
  const cases = fc.sample(fc.record({ source: joined('{{ $x := .text }}', template), data: values }), {
    seed: SEED,
    numRuns: CASES,
  });
  const accepted = cases
    .map(({ source, data }) => ({ source, data, own: ownText(source, data) }))
    .filter(({ own }) => own !== undefined);
  expect(accepted.length).toBeGreaterThan(CASES / 4);
  const texts = await helmTexts(accepted);
  const differences = accepted
    .map((one, at) => ({ ...one, helm: texts[at] }))
    .filter(({ own, helm }) => own !== helm)
    .toSorted((a, b) => a.source.length - b.source.length);
  expect(differences.slice(0, 3)).toEqual([]);
});
