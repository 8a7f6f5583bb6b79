import { join } from 'node:path';
import type { TestProject } from 'vitest/node';
import { labSetup } from '../../lab/suite.ts';
import { ensureContainerdTree } from './containerd.ts';

export default async (project: TestProject) => {
  const containerd = process.env['PATCHBAY_LAB_CONTAINERD'] ?? join(await ensureContainerdTree(), 'usr/bin');
  return labSetup({ label: 'runtimes', workers: 2, containerd })(project);
};
