import type { ClusterContext } from '../../context.ts';
import { NeutronSettings, TURNED_OFF } from '../settings.ts';
import { PortController } from './port-controller.ts';

/** Logs once each time that the PatchbayConfig gains settings for Neutron. */
function warnOfSettings({ settings, log }: ClusterContext): void {
  let wasSet = false;
  const check = (): void => {
    const isSet = settings.read(NeutronSettings.catch({})).neutron !== undefined;
    if (isSet && !wasSet) log.warn({ cause: TURNED_OFF }, "the PatchbayConfig's spec.neutron has no effect");
    wasSet = isSet;
  };
  settings.onChange(check);
  check();
}

export function start(context: ClusterContext): void {
  if (context.integrations.neutron) new PortController(context).start();
  else warnOfSettings(context);
}
