import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { CUSTOM_RESOURCES } from '../../install/custom-resources.ts';
import { NADS } from '../../kube/core.ts';
import { PATCHBAY_CONFIGS } from '../../kinds/patchbay-config.ts';
import { type AccessRules, decideAccess, refusalIn } from '../../model/access.ts';
import { type Network, qualifiedName } from '../../model/attachment.ts';
import { Fault, type FieldPath, messageOf } from '../../model/fault.ts';
import { nearMiss } from '../../model/near-miss.ts';
import { isObject, type JsonObject, parseOrFault } from '../../model/schema.ts';
import { PodSettings } from '../../pods/settings.ts';
import { type Finding, findingsOf } from '../../validation/finding.ts';
import {
  checkNad,
  checkWorkload,
  networkIn,
  type NetworkLookup,
  textAt,
  WORKLOADS,
} from '../../validation/objects.ts';
import { locate, parseDocuments, type Parsed, positionOf, readText } from './documents.ts';
import { counted, note, type OutputOptions, paint, printData } from '../output.ts';

export interface Source {
  readonly file: string;
  readonly text: string;
}

export interface Report extends Pick<Finding, 'severity' | 'message'> {
  readonly file: string;
  readonly line: number;
  readonly column: number;
  readonly object?: string;
}

interface Item {
  readonly source: Source;
  readonly parsed: Parsed;
  /** From the document to the object, which may be in a List. */
  readonly path: FieldPath;
  readonly object: JsonObject;
}

function itemsIn(value: unknown, path: FieldPath): { path: FieldPath; object: unknown }[] {
  if (Array.isArray(value)) return value.flatMap((item, at) => itemsIn(item, [...path, at]));
  const isList = isObject(value) && String(value['kind']).endsWith('List') && Array.isArray(value['items']);
  return isList ? itemsIn(value['items'], [...path, 'items']) : [{ path, object: value }];
}

function read(source: Source): { items: Item[]; reports: Report[] } {
  const items: Item[] = [];
  const reports: Report[] = [];
  for (const parsed of parseDocuments(source.text)) {
    const refuse = (offset: number, message: string): void => {
      reports.push({
        file: source.file,
        ...positionOf(source.text, offset),
        severity: 'error',
        message,
      });
    };
    const [broken] = parsed.document.errors;
    try {
      if (broken) throw broken;
      for (const { path, object } of itemsIn(parsed.document.toJS(), [])) {
        if (isObject(object) && typeof object['kind'] === 'string')
          items.push({ source, parsed, path, object });
        else if (object !== null)
          refuse(locate(source.text, parsed, path), 'this is no Kubernetes object: it has no "kind"');
      }
    } catch (error) {
      refuse(parsed.base + (broken?.pos ?? parsed.document.range)[0], `not valid YAML: ${messageOf(error)}`);
    }
  }
  return { items, reports };
}

/** A network that the files do not have may be in the cluster, unless its name is nearly one of theirs. */
function lookupIn(networks: ReadonlyMap<string, Network | Fault>, rules: AccessRules): NetworkLookup {
  return async (selection, namespace) => {
    const network = networks.get(qualifiedName(selection));
    if (network instanceof Fault) return undefined;
    if (network) return refusalIn(decideAccess(network, { ...selection, namespace }, rules)) ?? network;
    const prefix = `${selection.namespace}/`;
    const names = [...networks.keys()].flatMap((key) =>
      key.startsWith(prefix) ? key.slice(prefix.length) : [],
    );
    // Names that differ only in their digits, such as vlan10 and vlan11, are separate networks and not typos.
    const meant = nearMiss(
      selection.name,
      names.filter((name) => name.replace(/\d/g, '') !== selection.name.replace(/\d/g, '')),
    );
    return meant
      ? new Fault('NetworkNotFound', `these files have no such network; did you mean "${meant}"?`)
      : undefined;
  };
}

async function check(
  object: JsonObject,
  namespace: string,
  lookup: NetworkLookup,
): Promise<Finding[] | undefined> {
  if (object['kind'] === NADS.kind) return checkNad(object, namespace);
  const workload = WORKLOADS.find(({ kind }) => kind === object['kind']);
  if (workload) return checkWorkload(object, { ...workload, namespace }, lookup);
  const custom = CUSTOM_RESOURCES.find(
    ({ resource }) => resource.kind === object['kind'] && resource.apiVersion === object['apiVersion'],
  );
  return (
    custom &&
    findingsOf([], () => {
      parseOrFault(custom.body, object, 'InvalidObject');
      return [];
    })
  );
}

export async function validateSources(
  sources: readonly Source[],
  fallback = 'default',
): Promise<{ checked: number; reports: Report[] }> {
  const contents = sources.map(read);
  const items = contents.flatMap((one) => one.items);
  const reports = contents.flatMap((one) => one.reports);
  const refOf = (object: JsonObject) => ({
    namespace: textAt(object, ['metadata', 'namespace']) ?? fallback,
    name: textAt(object, ['metadata', 'name']) ?? '',
  });
  const nads = items.map(({ object }) => object).filter(({ kind }) => kind === NADS.kind);
  const config = items.find(({ object }) => object['kind'] === PATCHBAY_CONFIGS.kind)?.object;
  const lookup = lookupIn(
    new Map(nads.map((nad) => [qualifiedName(refOf(nad)), networkIn(nad, refOf(nad).namespace)])),
    PodSettings.safeParse(config?.['spec']).data ?? PodSettings.parse({}),
  );
  let checked = 0;
  for (const { source, parsed, path, object } of items) {
    const findings = await check(object, refOf(object).namespace, lookup);
    if (findings) checked++;
    for (const finding of findings ?? []) {
      const { severity, message, field } = finding;
      const position = positionOf(source.text, locate(source.text, parsed, [...path, ...field], finding));
      reports.push({
        file: source.file,
        ...position,
        severity,
        object: `${String(object['kind'])} ${refOf(object).name}`,
        message,
      });
    }
  }
  const order = ({ file }: Report): number => sources.findIndex((source) => source.file === file);
  return { checked, reports: reports.toSorted((a, b) => order(a) - order(b) || a.line - b.line) };
}

function filesAt(path: string): string[] {
  if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) return [path];
  const names = readdirSync(path, { recursive: true, encoding: 'utf8' }).filter((name) =>
    /\.(ya?ml|json)$/i.test(name),
  );
  return names.toSorted().map((name) => join(path, name));
}

interface Options extends OutputOptions {
  readonly filename: readonly string[];
  readonly namespace?: string;
  readonly strict?: boolean;
}

export async function validate(more: readonly string[], options: Options): Promise<void> {
  const sources: Source[] = [];
  const unread: Report[] = [];
  for (const file of [...options.filename, ...more].flatMap(filesAt)) {
    try {
      sources.push({ file, text: readText(file) });
    } catch (error) {
      unread.push({ file, line: 1, column: 1, severity: 'error', message: messageOf(error) });
    }
  }
  if (unread.length === 0 && sources.every(({ text }) => text.trim() === ''))
    throw new Fault('InvalidArgument', 'there is nothing to check: the input is empty');
  const { checked, reports: found } = await validateSources(sources, options.namespace);
  const reports = [...unread, ...found];
  const errors = reports.filter(({ severity }) => severity === 'error').length;
  if (errors > 0 || (options.strict && reports.length > 0)) process.exitCode = 1;
  if (printData({ checked, findings: reports }, options)) return;
  for (const { file, line, column, severity, object, message } of reports) {
    const label = paint(severity === 'error' ? 'red' : 'yellow', `${severity}:`);
    console.log(
      paint('bold', `${file}:${line}:${column}:`),
      label,
      paint(undefined, object ? `${object}: ${message}` : message),
    );
  }
  note(
    `Checked ${counted(checked, 'object')}: ${counted(errors, 'error')}, ${counted(reports.length - errors, 'warning')}.`,
  );
}
