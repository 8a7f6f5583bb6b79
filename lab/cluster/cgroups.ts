import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const ROOT = '/sys/fs/cgroup';

const isV2 = () => existsSync(join(ROOT, 'cgroup.controllers'));

/**
 * On v1 a worker's cgroups are children of this process's own, so its limits still apply. On v2 a cgroup
 * with processes cannot pass controllers down, so they are children of the root.
 */
export function cgroupsFor(name: string): string[] {
  if (isV2()) return [join(ROOT, name)];
  return readFileSync('/proc/self/cgroup', 'utf8')
    .split('\n')
    .flatMap((line) => {
      const [, hierarchy, path] = /^\d+:(?:name=)?([^:]+):(.*)$/.exec(line) ?? [];
      return hierarchy && path && existsSync(join(ROOT, hierarchy))
        ? [join(ROOT, hierarchy, path, name)]
        : [];
    });
}

function delegateControllers(): void {
  const available = readFileSync(join(ROOT, 'cgroup.controllers'), 'utf8').split(/\s/);
  const needed = ['cpu', 'cpuset', 'memory', 'pids', 'hugetlb'].filter((name) => available.includes(name));
  try {
    writeFileSync(join(ROOT, 'cgroup.subtree_control'), needed.map((name) => `+${name}`).join(' '));
  } catch (cause) {
    const remedy = 'in a container, first move its processes out of the root cgroup into a child';
    throw new Error(`${ROOT} will not pass on the controllers ${needed.join(', ')}; ${remedy}`, { cause });
  }
}

export function createCgroups(folders: readonly string[]): void {
  if (isV2()) delegateControllers();
  for (const folder of folders) {
    mkdirSync(folder, { recursive: true });
    if (!folder.startsWith(join(ROOT, 'cpuset/'))) continue;
    // A new v1 cpuset is empty, and takes no process until it is filled.
    for (const file of ['cpuset.cpus', 'cpuset.mems']) {
      writeFileSync(join(folder, file), readFileSync(join(dirname(folder), file)));
    }
  }
}

/** Fails while a process is still inside. */
export function removeCgroup(folder: string): void {
  if (!existsSync(folder)) return;
  for (const entry of readdirSync(folder, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(join(folder, entry.name));
  }
  rmdirSync(folder);
}
