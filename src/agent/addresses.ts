import { existsSync } from 'node:fs';
import { HostLocalSource } from '../ipam/host-local.ts';
import { pathUnder } from '../ipam/host-path.ts';
import { staticSource } from '../ipam/static.ts';
import { withFileLock } from '../linux/file-lock.ts';
import type { AgentContext, Capability } from './capability.ts';

/** Executed plugins see the files of process 1, and host-local must share theirs. */
const HOST_ROOT = '/proc/1/root';

export function addressesCapability(_context: AgentContext): Capability {
  const root = existsSync(`${HOST_ROOT}/.`) ? HOST_ROOT : '/';
  const hostLocal = new HostLocalSource({ locate: (path) => pathUnder(root, path), withLock: withFileLock });
  return { sources: [hostLocal, staticSource] };
}
