import { labSetup } from '../../lab/suite.ts';

export default labSetup({ label: 'cluster', workers: 3 });
