import { ensureImage } from '../../lab/guest/image.ts';
import { startGuest } from '../../lab/guest/start.ts';
import { ensureOpenStack } from '../../lab/neutron/databases.ts';

export default async function setup(project) {
  await Promise.all([ensureOpenStack(), ensureImage()]);
  const lab = await startGuest('neutron');
  project.provide('lab', lab.guest.cluster.handle);
  return () => lab[Symbol.asyncDispose]();
}
