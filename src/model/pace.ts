const SHARE_MS = 5;

/** When this turn of the event loop first came by. */
let began: number | undefined;

/** Does the work in a later turn of the event loop once this one has had its share, so that a burst delays no timer or probe. */
export async function paced<T>(work: () => T | Promise<T>): Promise<T> {
  while (began !== undefined && performance.now() - began > SHARE_MS) await new Promise(setImmediate);
  if (began === undefined) {
    began = performance.now();
    setImmediate(() => (began = undefined));
  }
  return work();
}
