import { Admission, type AdmissionOptions } from '../kube/admission-service.ts';
import { EventRecorder } from '../kube/events.ts';
import { migrationValidators } from '../system-network/cluster/admission.ts';

/** Validators read the API afresh, so a standby replica keeps no watch for them. */
export function serveAdmission(base: Omit<AdmissionOptions, 'validators'>): Admission {
  const { kube } = base;
  const events = new EventRecorder(kube, base);
  return new Admission({ ...base, validators: [...migrationValidators(kube, events)] });
}
