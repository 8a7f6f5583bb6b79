import { existsSync, readdirSync } from 'node:fs';
import { run } from '../process.ts';
import { Daemon } from './daemon.ts';
import { NETNS_PREFIX, state, stateFolder } from './layout.ts';
import { removeCgroupsOf } from './worker.ts';

const namesIn = (folder: string) => (existsSync(folder) ? readdirSync(folder) : []);

/**
 * Removes whatever there is of a lab, from its records alone, and keeps its logs. The caller holds the lock.
 * A worker's mounts exist only in its own namespace, and go with its PID 1.
 */
export async function tearDown(): Promise<void> {
  const daemons = namesIn(state('daemons')).map((name) => new Daemon(name));
  await Promise.all(daemons.filter(({ pid }) => pid !== process.pid).map((daemon) => daemon.kill()));
  const namespaces = namesIn('/run/netns').filter((name) => name.startsWith(NETNS_PREFIX));
  await Promise.all([
    ...namespaces.map((name) => run(['ip', 'netns', 'delete', name])),
    ...namesIn(state('workers')).map(removeCgroupsOf),
  ]);
  await run(['rm', '-rf', '--one-file-system', stateFolder]);
}
