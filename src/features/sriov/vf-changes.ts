// Decides which of the PF's settings to send. The MAC is left out, since the VF's own link takes part in it.
import { isDeepStrictEqual } from 'node:util';
import type { VfSettings } from '../../linux/vf.ts';
import type { Wanted } from './config.ts';

export type Change = Partial<Omit<VfSettings, 'mac'>>;

/** The value of each setting that either job names: what `after` asks for, or else what the VF had. */
export function targetOf(original: VfSettings, before: Wanted, after: Wanted): Change {
  const pick = <K extends keyof Change & keyof Wanted>(key: K) =>
    after[key] ?? (before[key] === undefined ? undefined : original[key]);
  const rated = [before, after].some(({ minTxRate, maxTxRate }) => (minTxRate ?? maxTxRate) !== undefined);
  const rate = { min: after.minTxRate ?? original.rate.min, max: after.maxTxRate ?? original.rate.max };
  return {
    vlan: pick('vlan'),
    rate: rated ? rate : undefined,
    spoofCheck: pick('spoofCheck'),
    trust: pick('trust'),
    linkState: pick('linkState'),
  };
}

/** One change for each setting that is not yet at its target, so that a refusal can name it. */
export function changesTo(target: Change, current: VfSettings): Change[] {
  return (['vlan', 'rate', 'spoofCheck', 'trust', 'linkState'] as const)
    .filter((key) => target[key] !== undefined && !isDeepStrictEqual(target[key], current[key]))
    .map((key) => ({ [key]: target[key] }));
}

/** A trusted VF may choose its own MAC, and some cards then report that as its admin MAC. */
export function adminMacDiffers({ mac }: Wanted, current: VfSettings): boolean {
  return mac !== undefined && !current.trust && current.mac !== mac;
}

/** What a job asks for and the card reports otherwise. A setting that the card does not report does not count. */
export function missedSettings(original: VfSettings, wanted: Wanted, current: VfSettings): string[] {
  const { spoofCheck = wanted.spoofCheck, trust = wanted.trust, linkState = wanted.linkState } = current;
  const assumed = { ...current, spoofCheck, trust, linkState };
  const missed = changesTo(targetOf(original, wanted, wanted), assumed).map(describeChange);
  return adminMacDiffers(wanted, assumed) ? [...missed, `mac ${wanted.mac}`] : missed;
}

/** The safe value of each privilege that a job gave and whose original the card did not report. */
export function unreportedPrivileges(original: VfSettings, wanted: Wanted): Change[] {
  return [
    ...(wanted.trust && original.trust === undefined ? [{ trust: false }] : []),
    ...(wanted.spoofCheck === false && original.spoofCheck === undefined ? [{ spoofCheck: true }] : []),
  ];
}

/** With the keys of the network's config. */
export function describeChange({
  mac,
  vlan,
  rate,
  spoofCheck,
  trust,
  linkState,
}: Partial<VfSettings>): string {
  const word = (on: boolean | undefined) => (on === undefined ? undefined : on ? 'on' : 'off');
  const keys = {
    mac,
    vlan: vlan?.id,
    vlanQoS: vlan?.qos || undefined,
    vlanProto: vlan?.protocol === '802.1ad' ? vlan.protocol : undefined,
    min_tx_rate: rate?.min || undefined,
    max_tx_rate: rate?.max,
    spoofchk: word(spoofCheck),
    trust: word(trust),
    link_state: linkState,
  };
  return Object.entries(keys)
    .flatMap(([key, value]) => (value === undefined ? [] : [`${key} ${value}`]))
    .join(', ');
}
