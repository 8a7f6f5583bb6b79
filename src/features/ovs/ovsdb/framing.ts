/** Cuts a stream into JSON texts. OVSDB sends them back to back, with no length or delimiter. */
export class JsonFramer {
  #held = '';
  #depth = 0;
  #inString = false;
  #escaped = false;

  /** Characters of an unfinished text. */
  get backlog(): number {
    return this.#held.length;
  }

  /** Returns the texts that this chunk completes. Throws where the stream holds anything but JSON objects. */
  push(chunk: string): string[] {
    const texts: string[] = [];
    let start = 0;
    for (let at = 0; at < chunk.length; at++) {
      if (!this.#closes(chunk.charAt(at))) continue;
      texts.push(this.#held + chunk.slice(start, at + 1));
      this.#held = '';
      start = at + 1;
    }
    this.#held += chunk.slice(start);
    return texts;
  }

  #closes(character: string): boolean {
    if (this.#escaped) this.#escaped = false;
    else if (this.#inString) {
      this.#escaped = character === '\\';
      this.#inString = character !== '"';
    } else if (character === '{') this.#depth++;
    else if (this.#depth === 0) {
      if (character.trim() !== '') throw new Error('the server does not speak JSON-RPC');
    } else if (character === '"') this.#inString = true;
    else if (character === '}') return --this.#depth === 0;
    return false;
  }
}
