import { ensureOpenStack } from '../../lab/neutron/databases.ts';
import { labSetup } from '../../lab/suite.ts';

export default async function setup(project) {
  await ensureOpenStack();
  return labSetup({ label: 'neutron', workers: 0, install: 'crds' })(project);
}
