import { existsSync, linkSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';

const FOLDER = '/var/log/patchbay-lab';
const RUNS_KEPT = 40;

/** A new folder for one run's logs. The oldest runs make room for it. */
export function createLogFolder(label: string): string {
  const time = new Date().toISOString().replaceAll(/[-:]|\..*/g, '');
  const folder = join(FOLDER, `${time}-${label}-${process.pid}`);
  mkdirSync(folder, { recursive: true });
  for (const run of readdirSync(FOLDER).sort().slice(0, -RUNS_KEPT)) {
    rmSync(join(FOLDER, run), { recursive: true, force: true });
  }
  return folder;
}

/** The kubelet deletes a container's log with the container; a second name in `kept/` keeps it. */
export function keepPodLogs(workerLogs: string): void {
  const pods = join(workerLogs, 'pods');
  const kept = join(workerLogs, 'kept');
  mkdirSync(kept, { recursive: true });
  try {
    for (const file of readdirSync(pods, { recursive: true, encoding: 'utf8' })) {
      const name = join(kept, file.replaceAll('/', '_'));
      if (file.endsWith('.log') && !existsSync(name)) linkSync(join(pods, file), name);
    }
  } catch {
    // The kubelet removed something meanwhile; the next call takes the rest.
  }
}

/** What the containers printed whose `namespace_pod` starts with `prefix`, oldest first. */
export function keptPodLogs(workerLogs: string, prefix: string): string {
  keepPodLogs(workerLogs);
  return readdirSync(join(workerLogs, 'kept'))
    .filter((name) => name.startsWith(prefix))
    .map((name) => join(workerLogs, 'kept', name))
    .sort((a, b) => statSync(a).mtimeMs - statSync(b).mtimeMs)
    .map((path) => readFileSync(path, 'utf8').replaceAll(/^\S+ std(?:out|err) [FP] /gm, ''))
    .join('');
}
