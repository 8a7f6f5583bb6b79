import type { TestProject } from 'vitest/node';
import type { LabHandle } from './cluster/layout.ts';
import { stallPatchbay } from './cluster/stalls.ts';
import { type LabOptions, startLab } from './cluster/start.ts';

declare module 'vitest' {
  interface ProvidedContext {
    lab: LabHandle;
  }
}

/** A suite's global set-up: starts a lab, and hands it to `useCluster`. */
export const labSetup = (options: LabOptions) => async (project: TestProject) => {
  const lab = await startLab(options);
  project.provide('lab', lab.cluster.handle);
  const stallMs = Number(process.env['PATCHBAY_LAB_STALL_MS']);
  const end = new AbortController();
  const stalling = stallMs > 0 && stallPatchbay(lab.cluster, stallMs, end.signal);
  return async () => {
    end.abort();
    await stalling;
    await lab.stop();
  };
};
