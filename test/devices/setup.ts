import { guestSetup } from '../../lab/guest/start.ts';

export default guestSetup('devices');
