import { expect, test } from 'vitest';
import { Renderer } from './render.ts';
import { Builtin, valueFrom } from './value.ts';

const root = new Builtin({
  Values: valueFrom({ text: 'a<b', port: 80, million: 1e6, map: { b: '2', a: '1', 10: '' }, list: [] }),
  Release: new Builtin({ Namespace: 'net' }),
});
const render = (source) => new Renderer().render(source, root);

test.for([
  ['{{ range .Values.map }}[{{ . }}]{{ end }}', '[][1][2]'],
  ['{{ toJson .Values.text }} {{ toJson .Values.million }}', '"a\\u003cb" 1000000'],
  ['{{ merge (dict) .Values.map (dict "10" "x" "a" "y") | toJson }}', '{"10":"x","a":"1","b":"2"}'],
  ['{{ if $port := .Values.port }}{{ $port }}{{ .Release.Namespace }}{{ end }}', '80net'],
  ['a \n{{- "}}" -}}\t b{{/* }} */}}', 'a}}b'],
])('%j renders as in Helm', ([source, text]) => {
  expect(render(source)).toBe(text);
});

test.for([
  ['{{ .Values.absent }}', 'the missing value "absent"'],
  ['{{ .Release.Name }}', 'the missing value "Name"'],
  ['{{ toJson .Release }}', 'a built-in object as JSON'],
  ['{{ .Values.map }}', 'a map as text'],
  ['{{ .Values.million }}', '1000000 as text'],
  ['{{ "<no value>" }}', 'the text <no value>'],
  ['{{ printf "%q" "x" }}', 'printf with a verb other than %s'],
  ['{{ printf "%s" .Values.port }}', 'a number in place of a string'],
  ['{{ eq .Values.port 80 }}', 'a number in place of a string'],
  ['{{ merge .Values.map (dict) }}', 'merge into anything but a new (dict)'],
  ['{{ default "a" }}', 'default with 1 arguments'],
  ['{{ if .Values.list }}{{ toYaml . }}{{ end }}', 'toYaml'],
  ['{{ if .Values.list }}{{ $x }}{{ end }}', 'the undeclared variable $x'],
  ['{{ if .Values.list }}a{{ else }}b{{ end }}', 'else'],
  ['{{ if .Values.list }}a', 'a block with no "end"'],
  ['{{ end }}', 'an "end" too many'],
  ['{{ toJson (list }}', 'a bracket that is not closed'],
  ['{{ "a\\n" }}', '"a\\n"'],
])('%j fails instead of rendering unlike Helm', ([source, what]) => {
  expect(() => render(source)).toThrow(`the template uses ${what}`);
});
