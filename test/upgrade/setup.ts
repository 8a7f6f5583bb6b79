import { labSetup } from '../../lab/suite.ts';

export default labSetup({ label: 'upgrade', workers: 2, install: 'nothing' });
