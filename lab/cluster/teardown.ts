import { existsSync, readdirSync } from 'node:fs';
import { run, until } from '../process.ts';
import { Daemon, signalIfThere, startTimeOf } from './daemon.ts';
import { supervisor } from './supervisor.ts';
import { NETNS_PREFIX, state, stateFolder } from './layout.ts';
import { removeCgroupsOf } from './worker.ts';

const namesIn = (folder: string) => (existsSync(folder) ? readdirSync(folder) : []);

/**
 * Removes whatever there is of a lab, from its records alone, and keeps its logs. The caller holds the lock.
 * A worker's mounts exist only in its own namespace, and go with its PID 1.
 */
export async function tearDown(): Promise<void> {
  const supervisorPid = supervisor.pid;
  const daemons = namesIn(state('daemons')).filter((name) => name !== supervisor.name);
  await Promise.all(daemons.map((name) => new Daemon(name).kill()));
  const namespaces = namesIn('/run/netns').filter((name) => name.startsWith(NETNS_PREFIX));
  await Promise.all([
    ...namespaces.map((name) => run(['ip', 'netns', 'delete', name])),
    ...namesIn(state('workers')).map(removeCgroupsOf),
  ]);
  await run(['rm', '-rf', '--one-file-system', stateFolder]);
  // Last, so that it finishes the job if this process is killed on the way.
  if (!supervisorPid || supervisorPid === process.pid) return;
  signalIfThere(supervisorPid, 'SIGKILL');
  await until('the supervisor to end', () => !startTimeOf(supervisorPid), { interval: 5 });
}
