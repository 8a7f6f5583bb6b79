interface Entry {
  readonly name?: string;
  next?: Entry;
}

/** The host links that changed, in order. It holds only the last, so an entry lives as long as a reader before it. */
export class LinkNews {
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
