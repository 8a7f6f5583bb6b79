// Network namespaces that a bind mount keeps alive, as `ip netns` makes them.
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { checked, libc } from './libc.ts';
import { CLONE_NEWNET, Namespace, OWN_NAMESPACE } from './namespace.ts';

const MS_BIND = 0x1000;
const MNT_DETACH = 2;

function bind(source: string, path: string): void {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  writeFileSync(path, '', { mode: 0o600 });
  checked(`mount a network namespace at ${path}`, libc.mount(source, path, null, MS_BIND, null));
}

/** It outlives a container only where the path's folder is mounted with Bidirectional propagation. */
export function createNamedNamespace(path: string): Namespace {
  using home = Namespace.openExisting(OWN_NAMESPACE);
  checked('make a network namespace', libc.unshare(CLONE_NEWNET));
  try {
    bind(OWN_NAMESPACE, path);
  } finally {
    // A thread left in the new namespace would do all later work there.
    if (libc.setns(home.fd, CLONE_NEWNET) < 0) process.abort();
  }
  return Namespace.openExisting(path);
}

/** Mounts an open namespace at its path again, if someone unmounted it. */
export function keepNamed(namespace: Namespace): void {
  using present = Namespace.open(namespace.path);
  if (!present) bind(`/proc/self/fd/${namespace.fd}`, namespace.path);
}

/** The namespace ends once nothing has it open. One that is gone already is no error. */
export function removeNamedNamespace(path: string): void {
  libc.umount2(path, MNT_DETACH);
  // This also detaches the copies of the mount that other containers were started with.
  rmSync(path, { force: true });
}
