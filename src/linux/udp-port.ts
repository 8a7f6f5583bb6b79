import { hasCode } from '../model/fault.ts';
import { ADDRESS_FAMILY } from './addresses.ts';
import { checked, libc, setSocketOption, SOCK_CLOEXEC, SOCK_DGRAM } from './libc.ts';
import type { Namespace } from './namespace.ts';

const IPPROTO_IPV6 = 41;
const IPV6_V6ONLY = 26;

/** Whether no socket has the port, on any address of either family. */
export function isUdpPortFree(namespace: Namespace, port: number): boolean {
  const type = SOCK_DGRAM | SOCK_CLOEXEC;
  const fd = namespace.enter(() => checked('open an IPv6 socket', libc.socket(ADDRESS_FAMILY[6], type, 0)));
  try {
    const address = Buffer.alloc(28);
    address.writeUInt16LE(ADDRESS_FAMILY[6], 0);
    address.writeUInt16BE(port, 2);
    setSocketOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    checked(`bind UDP port ${port}`, libc.bind(fd, address, address.length));
    return true;
  } catch (error) {
    if (hasCode(error, 'EADDRINUSE')) return false;
    throw error;
  } finally {
    libc.close(fd);
  }
}
