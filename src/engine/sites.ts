import type { Site } from './site.ts';

/** Groups are replaced, never changed, so that a caller may keep one across a removal. */
class Groups {
  readonly #groups = new Map<string, readonly Site[]>();

  get(name: string): readonly Site[] {
    return this.#groups.get(name) ?? [];
  }

  add(name: string, site: Site): void {
    this.#groups.set(name, [...this.get(name), site]);
  }

  delete(name: string, site: Site): void {
    const rest = this.get(name).filter((one) => one !== site);
    if (rest.length > 0) this.#groups.set(name, rest);
    else this.#groups.delete(name);
  }
}

/** The node's sandboxes. What follows each pass looks one up here, as a scan would make a sweep quadratic. */
export class Sites {
  readonly #byKey = new Map<string, Site>();
  readonly #bySandbox = new Groups();
  readonly #byPod = new Groups();

  all(): Site[] {
    return [...this.#byKey.values()];
  }

  get(key: string): Site | undefined {
    return this.#byKey.get(key);
  }

  ofSandbox(id: string): readonly Site[] {
    return this.#bySandbox.get(id);
  }

  ofPod(uid: string): readonly Site[] {
    return this.#byPod.get(uid);
  }

  add(site: Site): void {
    const { key, sandbox } = site.record;
    this.delete(key);
    this.#byKey.set(key, site);
    this.#bySandbox.add(sandbox.id, site);
    this.#byPod.add(sandbox.pod.uid, site);
  }

  delete(key: string): void {
    const site = this.#byKey.get(key);
    if (!site) return;
    const { sandbox } = site.record;
    this.#byKey.delete(key);
    this.#bySandbox.delete(sandbox.id, site);
    this.#byPod.delete(sandbox.pod.uid, site);
  }
}
