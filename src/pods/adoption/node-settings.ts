// What Multus and Whereabouts are set to on this node. Only an agent can read that, and only `adopt` may write it down.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { readConfigFiles } from '../../cni/config-files.ts';
import { findPrimary, OWN_CONFIG } from '../../cni/own-config.ts';
import { defaultsIn, FLAT_FILE } from '../../model/whereabouts-defaults.ts';
import { faultAbout } from '../../model/fault.ts';
import { parseJson } from '../../model/json.ts';
import { isMultus } from '../../model/network.ts';
import { JsonObject, parseOrFault } from '../../model/schema.ts';
import { exists } from '../../runtime/files.ts';
import { findOnHost } from '../../runtime/host-path.ts';
import { type CarriedSettings, compareSettings, settingsOfMultus } from './carried-settings.ts';

/** Where Whereabouts looks, in its order. */
const WHEREABOUTS_FOLDERS = ['/etc/kubernetes/cni/net.d', '/etc/cni/net.d'];

function whereaboutsDefaultsIn(folders: readonly string[]): JsonObject | undefined {
  const file = folders.map((folder) => join(folder, FLAT_FILE)).find((path) => exists(findOnHost(path)));
  if (file === undefined) return undefined;
  try {
    const content = parseJson(readFileSync(findOnHost(file), 'utf8'), 'InvalidConfig');
    return defaultsIn(parseOrFault(JsonObject, content, 'InvalidConfig'));
  } catch (error) {
    throw faultAbout(file, error);
  }
}

/** What the PatchbayConfig must say before Patchbay can take a node over from Multus with no change to new Pods. */
export function uncarriedSettings(
  configFolder: string,
  spec: JsonObject,
  whereaboutsFolders = WHEREABOUTS_FOLDERS,
): CarriedSettings | undefined {
  const { files } = readConfigFiles(configFolder);
  const multus = files[0]?.list.plugins.find(isMultus);
  if (!multus) return undefined;
  const { clusterNetwork, ...others } = settingsOfMultus(multus).settings;
  const isUsual =
    clusterNetwork === undefined ||
    clusterNetwork === OWN_CONFIG ||
    findPrimary(files, clusterNetwork) === findPrimary(files);
  const whereaboutsDefaults = whereaboutsDefaultsIn([...whereaboutsFolders, configFolder]);
  const found = {
    ...others,
    ...(!isUsual && { clusterNetwork }),
    ...(whereaboutsDefaults && { whereaboutsDefaults }),
  };
  const { lacking } = compareSettings(found, spec);
  return Object.keys(lacking).length > 0 ? lacking : undefined;
}
