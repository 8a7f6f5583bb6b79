interface Entry {
  readonly name?: string;
  next?: Entry;
}

/** A list of the host links that changed. Only its end is held here, so entries that nobody follows are collected. */
export class LinkChanges {
  #last: Entry = {};

  add(name: string): void {
    this.#last = this.#last.next = { name };
  }

  /** Returns a test of whether a link has changed since this call. */
  follow(): (name: string) => boolean {
    const start = this.#last;
    return (name) => {
      for (let entry = start.next; entry; entry = entry.next) if (entry.name === name) return true;
      return false;
    };
  }
}
