import { labSetup } from '../../lab/suite.ts';

export default labSetup({ label: 'api', workers: 0, install: 'crds' });
