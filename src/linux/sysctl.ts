// Keys are paths under /proc/sys/net, such as `ipv4/conf/eth0.7/forwarding`: link names may hold dots.
import { readFileSync, writeFileSync } from 'node:fs';
import { Fault, hasCode, messageOf } from '../model/fault.ts';
import { printable } from '../model/text.ts';
import type { Namespace } from './namespace.ts';

/** Undefined where the kernel has no such key, as with IPv6 switched off. */
export function readSysctl(namespace: Namespace, key: string): string | undefined {
  try {
    return namespace.enter(() => readFileSync(`/proc/sys/net/${key}`, 'utf8')).trim();
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  }
}

/** Leaves alone a key that is absent or has the value: some writes reset other keys even when they change nothing. */
export function setSysctl(namespace: Namespace, key: string, value: string): void {
  const current = readSysctl(namespace, key);
  if (current === undefined || current === value) return;
  try {
    namespace.enter(() => writeFileSync(`/proc/sys/net/${key}`, value, { flag: 'r+' }));
  } catch (error) {
    const message = printable(`cannot set sysctl net/${key} to ${value}: ${messageOf(error)}`);
    throw new Fault('KernelRefused', message, { cause: error });
  }
}
