// Gives a VF back as it was found, from the journal's record alone.
import { hash } from 'node:crypto';
import { macFromBytes } from '../../linux/codec.ts';
import { findSandbox } from '../../linux/host.ts';
import { type HostNames, moveHome, restoreName } from '../../linux/link-return.ts';
import { findLink, getLink, type KernelLink, listLinks } from '../../linux/links.ts';
import { deviceOf, mayBelongTo, NO_MAC } from '../../linux/vf.ts';
import { Fault } from '../../model/fault.ts';
import { poll } from '../../runtime/poll.ts';
import { type Cards, presentVf } from './cards.ts';
import type { Wanted } from './config.ts';
import { type Netdev, VfControl } from './control.ts';
import { describeVf, type VfState } from './state.ts';
import { changesTo, targetOf } from './vf-changes.ts';

const RETURN_WAIT_MS = 3000;

/** Where the attachment left the VF's link. With no index, `create` did not finish. */
export interface LinkLocation {
  readonly netns: string | undefined;
  readonly index: number | undefined;
  readonly name: string;
}

function namesOf({ address }: VfState, original: string): HostNames {
  return { original, spare: `pbvf${address.replace(/\W/g, '').slice(-11)}` };
}

async function moveBackToHost(
  { host }: Cards,
  state: VfState,
  { netns, index, name }: LinkLocation,
  names: HostNames,
): Promise<void> {
  using sandbox = findSandbox(host, netns);
  if (!sandbox) return;
  const links = listLinks(sandbox);
  const expected = (link: KernelLink) => (index === undefined ? link.name === name : link.index === index);
  const link =
    links.find((one) => deviceOf(one) === state.address) ??
    links.find((one) => mayBelongTo(one, state.address) && expected(one));
  if (link) await moveHome(sandbox, link, host, names);
}

function hostLinkOf(cards: Cards, state: VfState): KernelLink | undefined {
  const name = presentVf(cards, state)?.netdev;
  const link = name === undefined ? undefined : findLink(cards.host, name);
  return link && mayBelongTo(link, state.address) ? link : undefined;
}

/** Locally administered, and different for each VF of each node. */
function spareMac({ incarnation, address }: VfState): string {
  const digest = hash('sha256', `${incarnation}/${address}`, 'buffer');
  return macFromBytes(Buffer.concat([Uint8Array.of(2), digest], 6));
}

async function restoreAdminMac(control: VfControl, state: VfState): Promise<void> {
  const { settings, netdev } = state;
  try {
    await control.setAdminMac(settings.mac);
  } catch (error) {
    // Some cards cannot go back to having no admin MAC.
    if (settings.mac !== NO_MAC) throw error;
    await control.setAdminMac(netdev?.mac ?? spareMac(state));
  }
}

/** What an attachment has done to its VF. */
export interface Use {
  readonly wanted: Wanted;
  /** The VF's MAC was seen to be unlocked before the attachment locked its own. */
  readonly macWasUnlocked?: boolean;
}

/** Puts back the link's MAC and the PF's. A MAC that the node may have locked is locked again. */
export async function restoreMacs(
  control: VfControl,
  state: VfState,
  use: Use,
  netdev?: Netdev,
): Promise<void> {
  const mac = state.netdev?.mac;
  if (netdev && mac !== undefined) {
    const isChanged = getLink(netdev.namespace, netdev.index).mac !== mac;
    if (isChanged && state.settings.mac === mac && !use.macWasUnlocked) {
      const lock = await control.probeMacLock(netdev);
      if (lock ? lock === 'locked' : use.wanted.mac !== undefined) return control.lockMac(mac, netdev);
    }
    // The attachment has locked the VF's own MAC, and only a change of the link's clears a lock.
    if (!isChanged && use.macWasUnlocked && use.wanted.mac === mac)
      await control.setLinkMac(netdev, spareMac(state));
    await control.setLinkMac(netdev, mac);
  }
  await restoreAdminMac(control, state);
}

type Action = () => Promise<void>;

async function settingActions(control: VfControl, { settings }: VfState, { wanted }: Use): Promise<Action[]> {
  return [
    () => control.undoUnseen(targetOf(settings, wanted, wanted), settings),
    ...changesTo(settings, await control.read()).map((change) => () => control.configure(change)),
  ];
}

/** A refused action does not keep the later ones from running. Throws the first failure. */
async function runAll(actions: readonly Action[]): Promise<void> {
  const failures: unknown[] = [];
  for (const action of actions) await action().catch((error: unknown) => failures.push(error));
  if (failures.length > 0) throw failures[0];
}

/**
 * Repeatable. A VF whose link is neither in the sandbox nor on the host is left alone, and this fails: a deleted
 * namespace lets its devices go some time later, and until then the VF must keep its VLAN and its owner.
 */
export async function restoreVf(
  cards: Cards,
  state: VfState,
  location: LinkLocation,
  use: Use,
  warn?: (message: string) => void,
): Promise<void> {
  const { host } = cards;
  const vf = presentVf(cards, state);
  if (!vf) return;
  const control = new VfControl(host, vf);
  const original = vf.driver === state.driver ? state.netdev : undefined;
  if (!original) {
    return runAll([...(await settingActions(control, state, use)), () => restoreMacs(control, state, use)]);
  }

  const names = namesOf(state, original.name);
  if (vf.netdev === undefined) await moveBackToHost(cards, state, location, names);
  const link = await poll(RETURN_WAIT_MS, () => hostLinkOf(cards, state));
  if (!link) {
    const cause = 'a process still holds the network namespace that has it';
    throw new Fault('DeviceUnavailable', `${describeVf(vf)} is not back on the host yet: ${cause}`);
  }
  const netdev = { namespace: host, index: link.index };
  await runAll([
    ...(await settingActions(control, state, use)),
    () => control.setMtu(netdev, original.mtu),
    () => restoreMacs(control, state, use, netdev),
    () => restoreName(host, link, names, warn),
    () => control.setUp(netdev, original.up),
  ]);
}
