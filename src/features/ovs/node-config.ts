// The node's own configuration for ovs-cni: its flat file of defaults, and the allowed sockets.
// Tenants write networks, and the agent is root. So a network can only choose among the files and sockets that
// an administrator put in place: the agent never opens a path or an address just because a tenant names it.
import { readFileSync } from 'node:fs';
import { posix } from 'node:path';
import { Fault, hasCode } from '../../model/fault.ts';
import { isObject, type JsonObject } from '../../model/schema.ts';
import { quote } from '../../model/text.ts';
import { findOnHost } from '../../runtime/host-path.ts';
import { parseConfig, statedKeys } from './config.ts';
import { DEFAULT_SOCKET, parseEndpoint, sameSocket } from './ovsdb/endpoint.ts';
import type { OvsSettings } from './settings.ts';

export interface NodeConfig {
  /** The `ovs.d` folders, in the order that they are searched for `ovs.conf`. */
  readonly folders: readonly string[];
  readonly settings: () => OvsSettings;
}

export function configFolders(cniConfDir: string): string[] {
  const confDirs = new Set(['/etc/kubernetes/cni/net.d', posix.resolve(cniConfDir), '/etc/cni/net.d']);
  return [...confDirs].map((folder) => `${folder}/ovs.d`);
}

/** The file that `configuration_path` names, if a network may name it. */
export function allowedFile({ folders }: NodeConfig, path: string): string {
  const normal = posix.normalize(path);
  if (!normal.includes('\0') && folders.some((folder) => normal.startsWith(`${folder}/`))) return normal;
  const problem = `configuration_path ${quote(path)} is outside ${folders.join(' and ')}`;
  throw new Fault('NotAllowed', `${problem}; move the file there`);
}

function readDefaults(file: string): JsonObject | undefined {
  try {
    const content: unknown = JSON.parse(readFileSync(findOnHost(file), 'utf8'));
    if (isObject(content)) return statedKeys(content);
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENOTDIR')) return undefined;
  }
  // The parser's message is left out, since it would show the file's content to a tenant.
  throw new Fault('InvalidConfig', `${quote(file)} on this node is not a JSON object; fix or remove it`);
}

function firstDefaults(files: readonly string[]): JsonObject {
  for (const file of files) {
    const defaults = readDefaults(file);
    if (!defaults) continue;
    parseConfig(defaults, quote(file));
    return defaults;
  }
  return {};
}

/** The keys of the node's flat file for this network, and the socket to use. */
export function resolveDefaults(
  nodeConfig: NodeConfig,
  plugin: JsonObject,
): { defaults: JsonObject; socket: string } {
  const { configuration_path: path, socket_file: asked } = parseConfig(plugin);
  const files = nodeConfig.folders.map((folder) => `${folder}/ovs.conf`);
  const defaults = firstDefaults(path === undefined ? files : [allowedFile(nodeConfig, path), ...files]);
  const { socket = DEFAULT_SOCKET, allowedSockets = [] } = nodeConfig.settings().ovs ?? {};
  const usual = parseConfig(defaults).socket_file ?? socket;
  const chosen = [usual, socket, ...allowedSockets].find((known) => sameSocket(known, asked ?? usual));
  if (chosen === undefined) {
    const remedy = 'add it to spec.ovs.allowedSockets of the PatchbayConfig';
    throw new Fault('NotAllowed', `socket_file ${quote(asked ?? usual)} is not allowed; ${remedy}`);
  }
  return { defaults, socket: chosen };
}

/** The sockets where an earlier run may have left ports. */
export function knownSockets(nodeConfig: NodeConfig): string[] {
  const { socket = DEFAULT_SOCKET, allowedSockets = [] } = nodeConfig.settings().ovs ?? {};
  try {
    return [resolveDefaults(nodeConfig, {}).socket, socket, ...allowedSockets];
  } catch (error) {
    // A broken flat file is reported to the Pods that need it.
    if (error instanceof Fault) return [socket, ...allowedSockets];
    throw error;
  }
}

export function checkSocketSyntax(socket: string): void {
  if (parseEndpoint(socket)) return;
  throw new Fault('InvalidNetwork', `socket_file ${quote(socket)} must be unix:PATH or tcp:ADDRESS:PORT`);
}
