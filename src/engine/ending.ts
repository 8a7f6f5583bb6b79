import { Fault } from '../model/fault.ts';
import type { Site } from './site.ts';

/** Marks a sandbox whose namespace is gone for teardown. Throws where the runtime says that it still runs. */
export async function noticeEnd(site: Site): Promise<void> {
  const { record, parts } = site;
  if (site.netns() !== undefined) return;
  if (!record.deleted) {
    if (record.bootId === parts.bootId && !(await parts.surroundings.hasEnded(record)))
      throw new Fault(
        'InvalidSandbox',
        `the runtime still has this sandbox, but ${record.sandbox.netns} is not there`,
      );
    record.deleted = true;
    site.retries.hasten();
  }
  // Inodes are reused, so without a cookie a slow teardown could take the next namespace at this path for its own.
  record.netnsIdentity = undefined;
}
