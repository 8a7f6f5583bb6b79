import { isObject } from '../../model/schema.ts';
import { parseJson } from '../../model/json.ts';
import { DRIVERS, SOURCES } from '../../features/index.ts';

const REDACTED = '<redacted>';

/** Keys whose values Patchbay itself reads. Any other may be another plugin's password. */
const HARMLESS = new Set([
  ...[...DRIVERS, ...SOURCES].flatMap(({ keys }) => keys),
  ...'cniVersion cniVersions name namespace type driver plugins interface ips default-route ipam-claim-reference'.split(
    ' ',
  ),
  ...'address dst gw id minID maxID nameservers domain search'.split(' '),
  ...'datastore log_level log_file logLevel logFile'.split(' '),
]);
const OPAQUE = new Set(['args', 'cni-args', 'runtimeConfig']);
/** Replacing a shorter value everywhere would garble the rest. */
const SHORTEST_SECRET = 4;

/** Strips configs of what is not known to be harmless, and then strips the same values from text that may quote them. */
export class Redactor {
  readonly #secrets = new Set<string>();
  readonly #harmless = new Set<string>();

  /** The short form of a Pod's annotation has only names. */
  annotation(text: string): unknown {
    return /[[{"']/.test(text) ? this.config(text) : text;
  }

  config(text: string): unknown {
    if (text.trim() === '') return text;
    try {
      const value = parseJson(text, 'InvalidNetwork');
      return this.#strip(value, typeof value === 'object');
    } catch {
      for (const [, , value = ''] of text.matchAll(/:\s*(["'])(.*?)\1/g)) this.#secrets.add(value);
      return `${REDACTED}, since it does not parse`;
    }
  }

  /** Call it once every config has been seen. */
  scrubber(): (text: string) => string {
    const secrets = [...this.#secrets].filter(
      (value) => value.length >= SHORTEST_SECRET && !this.#harmless.has(value),
    );
    const escaped = (value: string): string => JSON.stringify(value).slice(1, -1);
    const spellings = secrets
      .flatMap((value) => [value, escaped(value), escaped(escaped(value))])
      .sort((a, b) => b.length - a.length);
    return (text) =>
      [...new Set(spellings)]
        .reduce((rest, secret) => rest.replaceAll(secret, REDACTED), text)
        .replace(/(?<=:\/\/)[^\s/@"]+(?=@)/g, REDACTED);
  }

  #strip(value: unknown, harmless: boolean): unknown {
    if (Array.isArray(value)) return value.map((item) => this.#strip(item, harmless));
    if (isObject(value)) {
      const isHarmless = (key: string): boolean => harmless && HARMLESS.has(key) && !OPAQUE.has(key);
      return Object.fromEntries(
        Object.entries(value).map(([key, inner]) => [key, this.#strip(inner, isHarmless(key))]),
      );
    }
    if (typeof value === 'string') (harmless ? this.#harmless : this.#secrets).add(value);
    return harmless || typeof value === 'boolean' || value === null ? value : REDACTED;
  }
}
