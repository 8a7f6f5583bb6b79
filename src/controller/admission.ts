import { Admission, type AdmissionOptions } from '../admission/service.ts';
import { EventRecorder } from '../kube/events.ts';
import { Networks } from '../pods/networks.ts';
import { migrationValidators } from '../features/system-network/cluster/admission.ts';
import { nadValidator, workloadValidators } from '../validation/admission.ts';
import type { ControllerContext, ControllerOptions } from './duty.ts';

/** A Pod's review is in the path of a hot-plug, so it has the NADs at hand. The others read the API afresh. */
export function serveAdmission(
  base: Omit<AdmissionOptions, 'validators'> & Pick<ControllerContext, 'nads'>,
  mode: ControllerOptions['mode'],
): Admission {
  const { kube, nads } = base;
  const validators = [
    ...migrationValidators(kube, new EventRecorder(kube, base)),
    nadValidator(kube, { ownOnly: mode === 'delegate' }),
    ...(mode === 'delegate' ? [] : workloadValidators(new Networks(kube, nads))),
  ];
  return new Admission({ ...base, validators });
}
