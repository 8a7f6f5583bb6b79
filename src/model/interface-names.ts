import type { AttachmentSpec, Selection } from './attachment.ts';
import { same } from './equality.ts';

type Named = Pick<Selection, 'namespace' | 'name'>;
type Present = Pick<AttachmentSpec, 'interface' | 'selection'>;

/** Whether two selections ask for the same thing, whatever they call the interface. */
export function sameRequest(a: Selection, b: Selection): boolean {
  const essence = (selection: Selection): Selection => ({
    ...selection,
    interface: undefined,
    guest: undefined,
    ips: selection.ips?.toSorted(),
    defaultRoute: selection.defaultRoute?.toSorted(),
  });
  return same(essence(a), essence(b));
}

export function sameNetwork(a: Named, b: Named): boolean {
  return a.name === b.name && a.namespace === b.namespace;
}

/**
 * The interface of each selection. One without a name keeps the interface that it has, so that no edit
 * renames a bystander; a new one gets `net<position>` or else the lowest free number. Two results are equal
 * where a selection names the interface that an unnamed, unchanged one has.
 */
export function nameInterfaces(selections: readonly Selection[], present: readonly Present[]): string[] {
  const names = selections.map((selection) => selection.interface);
  const match = (fits: (selection: Selection, spec: Present) => boolean): void => {
    selections.forEach((selection, at) => {
      names[at] ??= present.find(
        (spec) => !names.includes(spec.interface) && fits(selection, spec),
      )?.interface;
    });
  };
  match((selection, spec) => sameRequest(selection, spec.selection) && !spec.selection.interface);
  match((selection, spec) => sameRequest(selection, spec.selection));
  match((selection, spec) => sameNetwork(selection, spec.selection));

  const contested = present.filter((spec) => {
    const taker = selections.find((selection) => selection.interface === spec.interface);
    return taker && !sameNetwork(taker, spec.selection) && !spec.selection.interface;
  });
  selections.forEach((selection, at) => {
    const own = contested.findIndex((spec) => sameRequest(selection, spec.selection));
    if (own >= 0) names[at] ??= contested.splice(own, 1)[0]?.interface;
  });

  selections.forEach((_, at) => {
    if (!names.includes(`net${at + 1}`)) names[at] ??= `net${at + 1}`;
  });
  // The rest avoid the names of interfaces that are leaving. Reusing one would make the add and the removal one
  // change, in which a failure of either holds up the other.
  const isFree = (name: string): boolean =>
    !names.includes(name) && !present.some((spec) => spec.interface === name);
  return names.map((name, at) => {
    let number = 1;
    while (name === undefined && !isFree(`net${number}`)) number++;
    return (names[at] = name ?? `net${number}`);
  });
}
