import type { AttachmentRecord } from '../model/record.ts';
import type { Site } from './site.ts';

/** What a sandbox can be looked up by. `link` is a host link that it depends on, and `any-event` one whose every event matters. */
export type Term = `${'sandbox' | 'pod' | 'claim' | 'link' | 'any-event'} ${string}` | 'retrying';

/** The node's sandboxes, indexed: a scan for each pass, claim or link event would make a burst quadratic. */
export class Sites {
  readonly #byKey = new Map<string, { readonly site: Site; terms: readonly Term[] }>();
  readonly #byTerm = new Map<Term, Set<Site>>();
  readonly #termsOf: (site: Site) => readonly Term[];

  constructor(termsOf: (site: Site) => readonly Term[]) {
    this.#termsOf = termsOf;
  }

  all(): Site[] {
    return [...this.#byKey.values()].map(({ site }) => site);
  }

  get(key: string): Site | undefined {
    return this.#byKey.get(key)?.site;
  }

  /** Those that had the term when they were last indexed. */
  find(term: Term): Site[] {
    return [...(this.#byTerm.get(term) ?? [])];
  }

  add(site: Site): void {
    this.delete(site.record.key);
    this.#byKey.set(site.record.key, { site, terms: [] });
    this.reindex(site);
  }

  /** Does nothing for a site that has been deleted. */
  reindex(site: Site): void {
    const entry = this.#byKey.get(site.record.key);
    if (entry?.site !== site) return;
    const terms = this.#termsOf(site);
    for (const term of entry.terms) if (!terms.includes(term)) this.#drop(term, site);
    for (const term of terms) this.#byTerm.set(term, (this.#byTerm.get(term) ?? new Set<Site>()).add(site));
    entry.terms = terms;
  }

  delete(key: string): void {
    const entry = this.#byKey.get(key);
    if (!entry) return;
    this.#byKey.delete(key);
    for (const term of entry.terms) this.#drop(term, entry.site);
  }

  #drop(term: Term, site: Site): void {
    const group = this.#byTerm.get(term);
    group?.delete(site);
    if (group?.size === 0) this.#byTerm.delete(term);
  }
}

export function termsOf(
  { record, retries }: Site,
  needsAnyEvent: (one: AttachmentRecord) => boolean,
): Term[] {
  const terms: Term[] = [`sandbox ${record.sandbox.id}`, `pod ${record.sandbox.pod.uid}`];
  if (retries.pending) terms.push('retrying');
  for (const attachment of record.attachments) {
    const { link, lease } = attachment;
    for (const { claim } of lease?.ips ?? []) if (claim) terms.push(`claim ${claim}`);
    for (const name of link?.dependsOn ?? []) {
      terms.push(`link ${name}`);
      if (needsAnyEvent(attachment)) terms.push(`any-event ${name}`);
    }
  }
  return terms;
}
