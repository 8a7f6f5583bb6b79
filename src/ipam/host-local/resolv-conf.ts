import { readFileSync, statSync } from 'node:fs';
import type { Dns } from '../../model/lease.ts';
import { messageOf } from '../../model/fault.ts';
import { MAX_MESSAGE_BYTES } from '../../model/limits.ts';
import { printable } from '../../model/text.ts';
import { badField } from '../fields.ts';

function readSmallFile(path: string): string {
  try {
    // Reading a pipe or a device would block the whole agent.
    const stats = statSync(path);
    if (!stats.isFile() || stats.size > MAX_MESSAGE_BYTES) throw new Error('it is not a small regular file');
    return readFileSync(path, 'utf8');
  } catch (error) {
    throw badField(['ipam', 'resolvConf'], printable(messageOf(error)));
  }
}

export function readResolvConf(path: string): Dns {
  const lines = readSmallFile(path)
    .split('\n')
    .map((line) => line.trim().split(/\s+/));
  const values = (keyword: string, most = Infinity): string[] | undefined => {
    const found = lines.flatMap(([first, ...rest]) => (first === keyword ? rest.slice(0, most) : []));
    return found.length > 0 ? found : undefined;
  };
  return {
    nameservers: values('nameserver', 1),
    domain: values('domain', 1)?.at(-1),
    search: values('search'),
    options: values('options'),
  };
}
