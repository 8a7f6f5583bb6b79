import { setUpGuest } from '../../lab/guest/start.ts';
import { ensureOpenStack } from '../../lab/neutron/databases.ts';

export default async function setup(project) {
  await ensureOpenStack();
  return setUpGuest(project);
}
