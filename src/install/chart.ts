import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import YAML from 'yaml';
import { Fault } from '../model/fault.ts';
import { isObject, JsonObject, parseOrFault } from '../model/schema.ts';
import { quote } from '../model/text.ts';
import { Renderer } from './template.ts';
import { layOver, Values } from './values.ts';

/** What others need comes first, so that `kubectl apply` takes all in one go. */
const FIRST = [
  'CustomResourceDefinition',
  'Namespace',
  'ValidatingAdmissionPolicy',
  'ValidatingAdmissionPolicyBinding',
  'ServiceAccount',
  'ClusterRole',
  'ClusterRoleBinding',
  'Role',
  'RoleBinding',
  'Secret',
];

function rankOf({ kind }: JsonObject): number {
  return FIRST.includes(String(kind)) ? FIRST.indexOf(String(kind)) : FIRST.length;
}

function objectsIn(text: string): JsonObject[] {
  return YAML.parseAllDocuments(text).flatMap((document) => {
    if (document.errors[0]) throw document.errors[0];
    const object: unknown = document.toJS();
    return isObject(object) ? [object] : [];
  });
}

/** The objects that `helm template --include-crds` gives. Each set of values is laid over those before it. */
export function renderChart(folder: string, namespace: string, values: readonly JsonObject[]): JsonObject[] {
  if (!/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(namespace))
    throw new Fault('InvalidArgument', `${quote(namespace)} is not a namespace's name`);
  const read = (path: string): string => readFileSync(join(folder, path), 'utf8');
  const readMap = (path: string): JsonObject => JsonObject.parse(YAML.parse(read(path)));
  const root = {
    Values: parseOrFault(Values, values.reduce(layOver, readMap('values.yaml')), 'InvalidArgument', 'values'),
    Chart: { AppVersion: readMap('Chart.yaml')['appVersion'] },
    Release: { Namespace: namespace },
    Files: { Get: read },
  };
  const yamlIn = (name: string): string[] =>
    readdirSync(join(folder, name))
      .filter((file) => file.endsWith('.yaml'))
      .map((file) => read(join(name, file)));
  const renderer = new Renderer();
  renderer.render(read('templates/_helpers.tpl'), root);
  return [...yamlIn('crds'), ...yamlIn('templates').map((source) => renderer.render(source, root))]
    .flatMap(objectsIn)
    .toSorted((a, b) => rankOf(a) - rankOf(b));
}
