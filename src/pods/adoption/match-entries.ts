// Works out what each attachment that Multus made was asked for as. Pure.
import type { CachedAttachment } from '../../cni/multus-cache.ts';
import type { Adopted } from '../../engine/adopt.ts';
import type { AttachmentSpec, Network, NetworkConfig, Selection } from '../../model/attachment.ts';
import { Fault } from '../../model/fault.ts';
import { nameInterfaces, sameNetwork } from '../../model/interface-names.ts';
import { writtenPart } from '../../model/network.ts';
import type { Entry } from '../../model/plan.ts';
import { same } from '../../model/equality.ts';
import { readSelection } from '../../model/selection.ts';
import { executedPrimary } from '../request.ts';

export interface MultusState {
  readonly cached: readonly CachedAttachment[];
  readonly primaryInterface: string;
  /** The annotation's entries, with their NADs as they are now. */
  readonly entries: readonly Entry[];
  /** The Pod's. */
  readonly namespace: string;
  /** All of the cluster's. */
  readonly networks: readonly Network[];
}

export interface Matched {
  /** The primary first. */
  readonly attachments: readonly Adopted[];
  /** What the annotation does not ask for, such as Multus's default networks. The Pod keeps them. */
  readonly unasked: readonly Selection[];
}

/** On a hot-plug, Multus lays its daemon's whole config over the network's. */
const DAEMON_KEY = /^(multus[A-Z]\w+|cniConfigDir|socketDir|chrootDir)$/;

function sameAsWritten(nad: NetworkConfig, cached: NetworkConfig): boolean {
  const used = cached.plugins.map((plugin, at) => {
    const overlaid = Object.keys(plugin).some((key) => DAEMON_KEY.test(key));
    return Object.fromEntries(
      Object.entries(plugin).filter(([key]) => !overlaid || key in (nad.plugins[at] ?? {})),
    );
  });
  return nad.name === cached.name && same(nad.plugins.map(writtenPart), used.map(writtenPart));
}

/** The entry with the `ips` and `mac` that Multus was asked for, so that a later edit, which it ignored, applies. */
function asAsked(selection: Selection, { args, capabilities }: CachedAttachment): Selection {
  const asked = {
    name: selection.name,
    ips: capabilities['ips'] ?? args.get('IP') ?? null,
    mac: capabilities['mac'] ?? args.get('MAC') ?? null,
  };
  const { ips, mac } = readSelection(asked, selection.namespace, () => {});
  return { ...selection, ips, mac };
}

function specOf(cached: CachedAttachment, selection: Selection, current?: Network | Fault): AttachmentSpec {
  const { namespace, name } = selection;
  const known = current instanceof Fault ? undefined : current;
  const network =
    known && sameAsWritten(known.config, cached.config)
      ? known
      : { annotations: {}, ...known, namespace, name, config: cached.config };
  const id = cached.config.plugins[0]?.['deviceID'];
  const device = typeof id === 'string' && id && network.resourceName ? { id } : undefined;
  return { interface: cached.interface, selection, network, device };
}

function isOfNetwork({ selection, network }: Entry, one: CachedAttachment): boolean {
  if (one.nad) return sameNetwork(selection, one.nad);
  return network instanceof Fault
    ? selection.name === one.config.name
    : network.config.name === one.config.name;
}

/** For an interface that no entry explains. Where several NADs could have made it, it is the Pod's own namespace's. */
function nameOf(one: CachedAttachment, state: MultusState): Pick<Selection, 'namespace' | 'name'> {
  const fitting = state.networks.filter(({ config }) => sameAsWritten(config, one.config));
  const own = fitting.find((network) => network.namespace === state.namespace);
  const found = one.nad ?? own ?? (fitting.length === 1 ? fitting[0] : undefined);
  return { namespace: found?.namespace ?? state.namespace, name: found?.name ?? one.config.name };
}

/** An interface goes to its network's entry of that name or position, else to any unnamed one, else to its name's. */
function pairUp(cached: readonly CachedAttachment[], { entries }: MultusState): Map<CachedAttachment, Entry> {
  const pairs = new Map<CachedAttachment, Entry>();
  const names = nameInterfaces(
    entries.map(({ selection }) => selection),
    [],
  );
  const fits: ((entry: Entry, one: CachedAttachment, at: number) => boolean)[] = [
    (entry, one, at) => names[at] === one.interface && isOfNetwork(entry, one),
    (entry, one) => !entry.selection.interface && isOfNetwork(entry, one),
    (entry, one, at) =>
      names[at] === one.interface &&
      ((entry.network instanceof Fault && !one.nad) || !!entry.selection.interface),
  ];
  for (const fit of fits) {
    for (const one of cached.filter((candidate) => !pairs.has(candidate))) {
      const entry = entries.find(
        (candidate, at) => ![...pairs.values()].includes(candidate) && fit(candidate, one, at),
      );
      if (entry) pairs.set(one, entry);
    }
  }
  return pairs;
}

export function matchEntries(state: MultusState): Matched {
  const { cached, primaryInterface, entries } = state;
  const secondary = cached
    .filter((one) => one.interface !== primaryInterface)
    .toSorted((a, b) => a.interface.localeCompare(b.interface, 'en', { numeric: true }));
  const pairs = pairUp(secondary, state);
  const primary = cached
    .filter((one) => one.interface === primaryInterface)
    .map(({ config, capabilities, result }) => ({
      spec: { ...executedPrimary(config, primaryInterface), runtimeConfig: capabilities },
      result,
    }));
  const asFound = (one: CachedAttachment): AttachmentSpec =>
    specOf(one, { ...nameOf(one, state), interface: one.interface });
  const unasked = secondary
    .filter((one) => !pairs.has(one))
    .map((one) => ({ spec: asFound(one), result: one.result }));
  const asked = [...pairs]
    .toSorted(([, a], [, b]) => entries.indexOf(a) - entries.indexOf(b))
    .map(([one, entry]) => {
      const repointed = (!!one.nad || !(entry.network instanceof Fault)) && !isOfNetwork(entry, one);
      return {
        spec: repointed ? asFound(one) : specOf(one, asAsked(entry.selection, one), entry.network),
        result: one.result,
      };
    });
  return {
    attachments: [...primary, ...unasked, ...asked],
    unasked: unasked.map(({ spec }) => spec.selection),
  };
}
