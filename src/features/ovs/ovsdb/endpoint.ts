import { posix } from 'node:path';
import { parseIp } from '../../../model/ip.ts';

export const DEFAULT_SOCKET = 'unix:/run/openvswitch/db.sock';

export type Endpoint = { readonly path: string } | { readonly host: string; readonly port: number };

/** Reads `unix:PATH`, a bare absolute path, or `tcp:ADDRESS:PORT`. */
export function parseEndpoint(text: string): Endpoint | undefined {
  const [, host, port] = /^tcp:\[?([^[\]]+?)\]?:(\d{1,5})$/.exec(text) ?? [];
  if (host !== undefined) {
    return parseIp(host) && Number(port) <= 65_535 ? { host, port: Number(port) } : undefined;
  }
  const path = text.replace(/^unix:/, '');
  return path.startsWith('/') && !path.includes('\0') ? { path: posix.normalize(path) } : undefined;
}

/** Whether two texts name one socket. `/var/run` is a link to `/run` on every supported host. */
export function sameSocket(one: string, other: string): boolean {
  const canonical = (text: string): string =>
    JSON.stringify(parseEndpoint(text) ?? text).replace('"/var/run/', '"/run/');
  return canonical(one) === canonical(other);
}
