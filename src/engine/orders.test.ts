// Seeded orders of all that can happen to a node's sandboxes, overlapping as they do on a real node.
import fc from 'fast-check';
import { test } from 'vitest';
import { expectConsistent } from '../../test/memory/consistency.ts';
import { entry, MemoryNode, startUnderMultus } from '../../test/memory/node.ts';

const IDS = ['p', 'q', 'r'];

/** No two Pods ask for the same address, and one entry at most for the default route. */
const annotation = fc
  .record({
    entries: fc.uniqueArray(
      fc.record({
        link: fc.constantFrom('a', 'b', 'c'),
        name: fc.constantFrom('blue', 'blue', 'red', 'executed', 'chained', 'leased'),
        fixed: fc.boolean(),
        hasMac: fc.boolean(),
      }),
      { selector: ({ link }) => link },
    ),
    routed: fc.nat(3),
    shift: fc.nat(2),
  })
  .map(({ entries, routed, shift }) => ({
    for: (id) =>
      entries.map(({ link, name, fixed, hasMac }, at) => {
        const host = 2 + 3 * IDS.indexOf(id) + ((at + shift) % 3);
        return entry(`${name}@${link}`, {
          ips: fixed && name === 'blue' ? [`10.1.0.${host}/24`] : undefined,
          mac: hasMac ? `02:00:00:00:01:${host.toString(16).padStart(2, '0')}` : undefined,
          defaultRoute: at === routed && name !== 'leased' ? [] : undefined,
        });
      }),
    toString: () => JSON.stringify({ entries, routed, shift }),
  }));

const action = fc.record({
  kind: fc.constantFrom('add', 'add', 'edit', 'edit', 'edit', 'del', 'gc', 'adopt', 'lose link', 'kill'),
  id: fc.constantFrom(...IDS),
  annotation,
  /** How long the next action lets this one run, in microtasks. */
  lead: fc.oneof(fc.nat(300), fc.constant(Infinity)),
});

async function play(node, actions) {
  /** Each Pod's present sandbox, which is never used again once it has gone. */
  const running = new Map();
  /** The runtime's calls that have no reply yet. It repeats them after a kill. */
  const open = new Map();
  const call = (id, work) => {
    open.set(id, work);
    void work().then(() => open.get(id) === work && open.delete(id));
  };
  for (const [serial, { kind, id: pod, annotation: asked, lead }] of actions.entries()) {
    const id = running.get(pod);
    const fresh = `${pod}${serial}`;
    // A runtime starts a Pod's next sandbox only once the last has gone.
    if (!id && (kind === 'add' || kind === 'adopt')) await node.idle();
    if (!id && kind === 'add') {
      running.set(pod, fresh);
      node.annotations.set(fresh, asked.for(pod));
      call(fresh, () => node.add(fresh, node.annotations.get(fresh)));
    } else if (!id && kind === 'adopt') {
      running.set(pod, fresh);
      call(fresh, await startUnderMultus(node, fresh));
    } else if (id && kind === 'edit') {
      void node.edit(id, asked.for(pod));
    } else if (id && kind === 'lose link' && !open.has(id)) {
      void node.loseLink(id, 'a');
    } else if (id && (kind === 'del' || kind === 'gc') && !open.has(id)) {
      running.delete(pod);
      call(id, () => (kind === 'del' ? node.engine.delete(id) : node.gc([...running.values()])));
    } else if (kind === 'gc') {
      call(`gc${serial}`, () => node.gc([...running.values()]));
    } else if (kind === 'kill') {
      await node.startAgent();
      for (const [key, work] of open) call(key, work);
    }
    if (lead === Infinity) await node.idle();
    else for (let left = lead; left > 0; left--) await Promise.resolve();
  }
  await node.clock.advance(3_600_000);
  return { ids: [...running.values()], unanswered: [...open.keys()] };
}

test('any order of ADD, DEL, GC, edits, adoption, lost links and kills ends consistent, with every call answered', async ({
  expect,
}) => {
  const property = fc.asyncProperty(
    fc.array(action, { minLength: 5, maxLength: 30, size: 'max' }),
    fc.nat(1000),
    async (actions, seed) => {
      let state = seed;
      const node = await MemoryNode.start({ delay: () => (state = (state * 75 + 74) % 65_537) % 8 });
      const { ids, unanswered } = await play(node, actions);
      expect(unanswered).toEqual([]);
      expectConsistent(node, ids);
      for (const id of ids) await node.engine.delete(id);
      expectConsistent(node, []);
    },
  );
  await fc.assert(property, { seed: 14, numRuns: Number(process.env.ORDER_RUNS ?? 300) });
});
