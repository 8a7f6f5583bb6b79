// Patchbay's config is a copy of the primary network's list, with `patchbay` as one more member. Pure.
import * as z from 'zod';
import type { PluginConfig } from '../model/attachment.ts';
import { same } from '../model/equality.ts';
import { ANNOTATIONS_CAPABILITY, PLUGIN_TYPE } from '../model/names.ts';
import { isMultus } from '../model/network.ts';
import { isObject } from '../model/schema.ts';
import type { ConfigFile, ConfigList } from './config-files.ts';

/** It must sort before `00-multus.conf`. */
export const OWN_CONFIG = '00-0-patchbay.conflist';

/** Kept in Patchbay's member. A chainer's copy of the config has it too, which tells what that copy only inherited. */
const Origins = z
  .object({
    version: z.literal(1),
    primary: z.string(),
    /** The file that each member came from, by its type. */
    members: z.record(z.string(), z.string()),
    /** Types that another program took out of Patchbay's config, though a file still has them. */
    removed: z.array(z.string()).default([]),
  })
  .catch({ version: 1, primary: '', members: {}, removed: [] });
type Origins = z.infer<typeof Origins>;

interface Sourced {
  readonly plugin: PluginConfig;
  readonly file: string;
}

const isOwnMember = (plugin: PluginConfig): boolean =>
  plugin.type === PLUGIN_TYPE && plugin['driver'] === undefined;
const has = (plugins: readonly PluginConfig[], type: string): boolean =>
  plugins.some((one) => one.type === type);

export const holdsPatchbay = ({ plugins }: ConfigList): boolean => plugins.some(isOwnMember);

/** A list's members before and after Patchbay's. */
export function splitAtPatchbay({ plugins }: ConfigList) {
  const at = holdsPatchbay({ name: '', plugins }) ? plugins.findIndex(isOwnMember) : plugins.length;
  return {
    before: plugins.slice(0, at),
    after: plugins.slice(at + 1),
    origins: Origins.parse(plugins[at]?.['origins']),
  };
}

/**
 * A file that holds Patchbay or Multus is never the primary: it is a copy that would go stale, or calls Patchbay.
 * One that runtimes reject is only the last resort, since CRI-O runs the next one. `chosen` is the name of a
 * file or a network, and rules the others out.
 */
export function findPrimary(files: readonly ConfigFile[], chosen?: string): ConfigFile | undefined {
  const candidates = files.filter(
    ({ name, list }) =>
      name !== OWN_CONFIG &&
      (chosen === undefined || chosen === name || chosen === list.name) &&
      !list.plugins.some((one) => one.type === PLUGIN_TYPE || isMultus(one)),
  );
  return candidates.find(({ flaw }) => flaw === undefined) ?? candidates[0];
}

/**
 * The members that a program put into this list itself, as opposed to those that it copied with the rest.
 * `known` is what Patchbay's config has recorded, if there is one.
 */
function addedTo(
  { name, list }: Pick<ConfigFile, 'name' | 'list'>,
  primary: ConfigList,
  known: Origins | undefined,
): Sourced[] {
  const { before, after, origins } = splitAtPatchbay(list);
  // A chainer's file may have been the primary until it was overwritten with a copy of Patchbay's. And Patchbay's own
  // file is left without its member at an uninstall. Either has the chainer's member among the primary's.
  const mayHoldOwn = origins.primary === name || !holdsPatchbay(list);
  // They are told apart once, since the copy keeps what the primary loses later.
  const isOwn = ({ type }: PluginConfig): boolean =>
    !has(primary.plugins, type) && (!known || known.members[type] === name);
  const own = [
    ...(mayHoldOwn ? before.slice(1).filter(isOwn) : []),
    ...after.filter(
      ({ type }) =>
        (origins.members[type] ?? name) === name ||
        (name === OWN_CONFIG && origins.members[type] === origins.primary),
    ),
  ];
  // A chainer that does not look before it appends adds itself again at each of its starts.
  const isRepeated = (plugin: PluginConfig, at: number): boolean =>
    own
      .slice(at + 1)
      .some((later) => (name === OWN_CONFIG ? same(later, plugin) : later.type === plugin.type));
  return own.filter((plugin, at) => !isRepeated(plugin, at)).map((plugin) => ({ plugin, file: name }));
}

/** The runtime passes a member only the capabilities that it declares. A network that replaces the primary needs these. */
function capabilitiesFor(primary: ConfigList): object {
  const declared = primary.plugins.flatMap(({ capabilities }) =>
    isObject(capabilities) ? Object.entries(capabilities) : [],
  );
  return {
    [ANNOTATIONS_CAPABILITY]: true,
    portMappings: true,
    bandwidth: true,
    ...Object.fromEntries(declared.filter(([, on]) => on === true)),
  };
}

/**
 * `own` is Patchbay's config as it is now, with whatever other programs have done to it. What they put after Patchbay,
 * there or in a copy, stays once, for as long as its file has it.
 */
export function composeOwnConfig(
  primary: ConfigFile,
  files: readonly ConfigFile[],
  own: ConfigList | undefined,
): ConfigList {
  const copies = files.filter(({ name, list }) => name !== OWN_CONFIG && holdsPatchbay(list));
  const { before, origins } = splitAtPatchbay(own ?? { name: '', plugins: [] });
  const offered = [...(own ? [{ name: OWN_CONFIG, list: own }] : []), ...copies].flatMap((file) =>
    addedTo(file, primary.list, origins.primary ? origins : undefined),
  );
  // A mesh that is uninstalled cleans only the file that it last wrote to, and then deletes its binary.
  const isRemoved = (type: string): boolean =>
    (type in origins.members || origins.removed.includes(type)) &&
    !has(own?.plugins ?? [], type) &&
    type !== primary.list.plugins[0]?.type;
  const appended = offered.filter(
    ({ plugin, file }) =>
      !isRemoved(plugin.type) && offered.find((first) => first.plugin.type === plugin.type)?.file === file,
  );
  // A mesh moves its member to the end of each list that it finds it in. It must not run twice.
  const isAppended = (member: PluginConfig): boolean =>
    appended.some(
      ({ plugin }) => plugin.type === member.type && (!has(before, member.type) || same(plugin, member)),
    );
  const kept = primary.list.plugins.filter(
    (member, at) => at === 0 || !(isRemoved(member.type) || isAppended(member)),
  );

  const sourced = [...kept.map((plugin) => ({ plugin, file: primary.name })), ...appended];
  const types = [...primary.list.plugins, ...offered.map(({ plugin }) => plugin)].map(({ type }) => type);
  const member = {
    type: PLUGIN_TYPE,
    capabilities: capabilitiesFor(primary.list),
    origins: {
      version: 1,
      primary: primary.name,
      members: Object.fromEntries(sourced.map(({ plugin, file }) => [plugin.type, file])),
      removed: [...new Set(types.filter(isRemoved))],
    },
  };
  // CRI-O runs CHECK after each ADD, which would make every Pod depend on the agent.
  return {
    ...primary.list,
    disableCheck: true,
    plugins: [...kept, member, ...appended.map(({ plugin }) => plugin)],
  };
}

/** Istio picks one file at its start. It adds itself to no other, and cleans no other when it is uninstalled. */
const BOUND_TO_ONE_FILE = ['istio-cni'];

export interface HandBack {
  /** The files to write anew or, with no list, to delete. */
  readonly edits: readonly { readonly file: ConfigFile; readonly list?: ConfigList }[];
  /** The types of the members that depend on Patchbay's file, which therefore stays, without Patchbay. */
  readonly orphans: readonly string[];
}

/** Takes Patchbay out of every file, and with it the members that have been uninstalled and that it was leaving out. */
export function planHandBack(files: readonly ConfigFile[]): HandBack {
  const own = files.find(({ name, list }) => name === OWN_CONFIG && holdsPatchbay(list))?.list;
  const others = files.filter(({ name }) => name !== OWN_CONFIG);
  const { after, origins } = splitAtPatchbay(own ?? { name: '', plugins: [] });
  const orphans = after
    .map(({ type }) => type)
    .filter((type) => {
      const isBound =
        BOUND_TO_ONE_FILE.includes(type) && (origins.members[type] ?? OWN_CONFIG) === OWN_CONFIG;
      return isBound || !has(others[0]?.list.plugins ?? [], type);
    });
  const edits = files.flatMap((file) => {
    const { name, list } = file;
    if (!holdsPatchbay(list) && (name !== origins.primary || origins.removed.length === 0)) return [];
    const split = splitAtPatchbay(list);
    // Release 0.1.0's config has no primary network in it, and neither have copies of that.
    if (split.before.length === 0 || (name === OWN_CONFIG && orphans.length === 0)) return [{ file }];
    const isGone = (type: string): boolean =>
      (split.origins.members[type] ?? name) !== name && !has(own?.plugins ?? [], type);
    const plugins = [...split.before, ...split.after.filter(({ type }) => !isGone(type))].filter(
      (plugin, at, all) => all.findLastIndex((later) => same(later, plugin)) === at,
    );
    return [
      { file, list: { ...list, plugins: plugins.filter(({ type }) => !origins.removed.includes(type)) } },
    ];
  });
  return { edits, orphans };
}
