import { ensureImage } from '../../lab/guest/image.ts';
import { guestSetup } from '../../lab/guest/start.ts';
import { ensureOpenStack } from '../../lab/neutron/databases.ts';

export default async function setup(project) {
  await Promise.all([ensureOpenStack(), ensureImage()]);
  return guestSetup('neutron')(project);
}
