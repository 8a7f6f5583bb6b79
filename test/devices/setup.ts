import type { TestProject } from 'vitest/node';
import { startGuest } from '../../lab/guest/start.ts';
import type {} from '../../lab/suite.ts';

export default async function setup(project: TestProject) {
  const lab = await startGuest('devices');
  project.provide('lab', lab.guest.cluster.handle);
  return () => lab[Symbol.asyncDispose]();
}
