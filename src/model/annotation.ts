import type { Selection } from './attachment.ts';
import { Fault, faultAbout, type Warning, warningAbout } from './fault.ts';
import { familyOf } from './ip.ts';
import { parseJson } from './json.ts';
import { MAX_ATTACHMENTS } from './limits.ts';
import { DEFAULT_NETWORK_ANNOTATION, NETWORKS_ANNOTATION } from './names.ts';
import { isObject } from './schema.ts';
import { readSelection } from './selection.ts';
import { quote } from './text.ts';

export interface Selections {
  readonly selections: readonly Selection[];
  readonly warnings: readonly Warning[];
}

const MAX_WARNINGS = 10;

/** Commas, spaces and line ends all separate, and a lone dash is a YAML list's. */
function splitNames(text: string): string[] {
  const closed = text.replace(/\s+/g, ' ').replace(/ ?([/@]) ?/g, '$1');
  const names = (closed.match(/[^ ,]+/g) ?? []).filter((name) => name !== '-');
  if (names.length === 0 && closed.trim()) {
    throw new Fault('InvalidAnnotation', `${quote(text)} names no network; write [] to ask for none`);
  }
  return names;
}

/** Each a name or an object, as it was written. */
export function entriesIn(text: string): readonly unknown[] {
  const trimmed = text.trim();
  // What a template's toJson makes of an unset list.
  if (trimmed === 'null') return [];
  if (!/[[{"']/.test(trimmed)) return splitNames(trimmed);
  const bareList = /^\[([^[\]{}"']*)\]$/.exec(trimmed);
  if (bareList) return splitNames(bareList[1] ?? '');
  const value = parseJson(text, 'InvalidAnnotation');
  if (typeof value === 'string') return entriesIn(value);
  return Array.isArray(value) ? value : [value];
}

function readAll(text: string, namespace: string): Selections {
  const entries = entriesIn(text);
  if (entries.length > MAX_ATTACHMENTS) {
    throw new Fault(
      'LimitExceeded',
      `${entries.length} entries are over the limit of ${MAX_ATTACHMENTS} a Pod`,
    );
  }
  const warnings: Warning[] = [];
  const selections = entries.map((entry, at) => {
    try {
      const fields = typeof entry === 'string' ? { name: entry } : entry;
      if (!isObject(fields))
        throw new Fault('InvalidAnnotation', 'it must be a name or an object with a "name"');
      return readSelection(fields, namespace, (warning) =>
        warnings.push(warningAbout(`entry ${at + 1}`, warning, [at])),
      );
    } catch (error) {
      throw faultAbout(`entry ${at + 1}`, error, [at]);
    }
  });
  return { selections, warnings: warnings.slice(0, MAX_WARNINGS) };
}

function refuseClashes(selections: readonly Selection[]): void {
  const names = new Set<string>();
  const families = new Set<number>();
  selections.forEach(({ interface: name, defaultRoute }, at) => {
    const refuse = (reason: string, why: string): never => {
      throw new Fault(reason, `entry ${at + 1}: ${why}`, { path: [at] });
    };
    if (name === 'eth0' || name === 'lo') {
      refuse('NotAllowed', `the interface ${quote(name)} is the Pod's own; choose another name`);
    }
    if (name !== undefined && names.has(name)) {
      refuse('InvalidAnnotation', `the interface ${quote(name)} is asked for twice; give each entry its own`);
    }
    if (name !== undefined) names.add(name);
    for (const family of defaultRoute?.map(familyOf) ?? []) {
      if (families.has(family)) refuse('InvalidAnnotation', `a second IPv${family} default-route; keep one`);
      families.add(family);
    }
  });
}

/** Throws unless every entry is well formed, so that a broken annotation is never read as a shorter one. */
export function parseNetworksAnnotation(text: string | undefined, podNamespace: string): Selections {
  try {
    const read = readAll(text ?? '', podNamespace);
    refuseClashes(read.selections);
    return read;
  } catch (error) {
    throw faultAbout(`annotation ${NETWORKS_ANNOTATION}`, error);
  }
}

export function parseDefaultNetworkAnnotation(
  text: string | undefined,
  namespace: string,
): Selection | undefined {
  try {
    const { selections } = readAll(text ?? '', namespace);
    if (selections.length > 1)
      throw new Fault('InvalidAnnotation', 'a Pod has one default network; name only one');
    return selections[0];
  } catch (error) {
    throw faultAbout(`annotation ${DEFAULT_NETWORK_ANNOTATION}`, error);
  }
}
