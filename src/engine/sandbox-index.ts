import { type Network, qualifiedName } from '../model/attachment.ts';
import { isOutdated } from '../model/plan.ts';
import type { AttachmentRecord } from '../model/record.ts';
import type { SandboxState } from './sandbox-state.ts';

/** What sandboxes are looked up by. `link` is a host link that one depends on; `any-event` one whose every event matters. */
export type Term =
  | `${'sandbox' | 'pod' | 'network' | 'revision' | 'claim' | 'device' | 'link' | 'any-event'} ${string}`
  | 'retrying';

const networkTerm = (network: Network): Term => `network ${qualifiedName(network)}`;

/** The node's sandboxes. A scan of them for each reconcile, claim or link event would make a burst quadratic. */
export class SandboxIndex {
  readonly #byKey = new Map<string, { readonly sandbox: SandboxState; terms: ReadonlySet<Term> }>();
  readonly #byTerm = new Map<Term, Set<SandboxState>>();
  /** By a network's term: one copy of each of its revisions that is in use. */
  readonly #revisions = new Map<Term, Map<Term, Network>>();
  #revisionsSeen = 0;
  /** The keys of those that changed since the last look-up. */
  readonly #changed = new Set<string>();
  readonly #needsAnyEvent: (attachment: AttachmentRecord) => boolean;

  constructor(needsAnyEvent: (attachment: AttachmentRecord) => boolean) {
    this.#needsAnyEvent = needsAnyEvent;
  }

  all(): SandboxState[] {
    return [...this.#byKey.values()].map(({ sandbox }) => sandbox);
  }

  get(key: string): SandboxState | undefined {
    return this.#byKey.get(key)?.sandbox;
  }

  find(term: Term): SandboxState[] {
    // A sandbox has these two from its start, and its own change looks them up after each of its calls.
    if (!term.startsWith('sandbox ') && !term.startsWith('pod ')) this.#catchUp();
    return [...(this.#byTerm.get(term) ?? [])];
  }

  /** Those with an attachment that was made from another revision of this network. */
  findOutdatedBy(network: Network): SandboxState[] {
    this.#catchUp();
    const revisions = [...(this.#revisions.get(networkTerm(network)) ?? [])];
    const others = revisions.filter(([, used]) => isOutdated(used, network));
    return [...new Set(others.flatMap(([term]) => this.find(term)))];
  }

  add(sandbox: SandboxState): void {
    const { key } = sandbox.record;
    this.#byKey.set(key, { sandbox, terms: new Set() });
    this.#setTerms(key, this.#termsOf(key));
  }

  changed(key: string): void {
    this.#changed.add(key);
  }

  delete(key: string): void {
    this.#setTerms(key, new Set());
    this.#byKey.delete(key);
  }

  #catchUp(): void {
    for (const key of this.#changed) this.#setTerms(key, this.#termsOf(key));
  }

  #setTerms(key: string, terms: ReadonlySet<Term>): void {
    this.#changed.delete(key);
    const entry = this.#byKey.get(key);
    if (!entry) return;
    for (const term of entry.terms) {
      const group = this.#byTerm.get(term);
      if (!terms.has(term)) group?.delete(entry.sandbox);
      if (group?.size === 0) this.#byTerm.delete(term);
    }
    for (const term of terms)
      this.#byTerm.set(term, (this.#byTerm.get(term) ?? new Set<SandboxState>()).add(entry.sandbox));
    for (const term of entry.terms) this.#dropUnusedRevisions(term);
    entry.terms = terms;
  }

  #dropUnusedRevisions(network: Term): void {
    const revisions = this.#revisions.get(network);
    if (!revisions) return;
    for (const term of revisions.keys()) if (!this.#byTerm.has(term)) revisions.delete(term);
    if (revisions.size === 0) this.#revisions.delete(network);
  }

  #revisionTerm(network: Network): Term {
    const revisions = this.#revisions.get(networkTerm(network)) ?? new Map<Term, Network>();
    for (const [term, used] of revisions) if (!isOutdated(used, network)) return term;
    const term = `revision ${++this.#revisionsSeen}` as const;
    this.#revisions.set(networkTerm(network), revisions.set(term, network));
    return term;
  }

  #termsOf(key: string): Set<Term> {
    const { record, retries, carriers } = this.get(key) ?? {};
    if (!record) return new Set();
    const terms = new Set<Term>([`sandbox ${record.sandbox.id}`, `pod ${record.sandbox.pod.uid}`]);
    if (retries?.pending) terms.add('retrying');
    for (const name of carriers?.hostLinks ?? []) terms.add(`link ${name}`);
    for (const attachment of record.attachments) {
      const { spec, link, lease, devices = [] } = attachment;
      terms.add(networkTerm(spec.network)).add(this.#revisionTerm(spec.network));
      for (const device of devices) terms.add(`device ${device}`);
      for (const { claim } of lease?.ips ?? []) if (claim) terms.add(`claim ${claim}`);
      for (const name of link?.dependsOn ?? []) {
        terms.add(`link ${name}`);
        if (this.#needsAnyEvent(attachment)) terms.add(`any-event ${name}`);
      }
    }
    return terms;
  }
}
