// Gives a VF back as it was found, from the journal's record alone.
import { findSandbox } from '../../linux/host.ts';
import { findLink, type KernelLink, listLinks, moveLink, setLinkOffLoop } from '../../linux/links.ts';
import { deviceOf, NO_MAC } from '../../linux/vf.ts';
import { Fault } from '../../model/fault.ts';
import { type Cards, presentVf } from './cards.ts';
import { VfControl } from './control.ts';
import { shortly } from './shortly.ts';
import { describeVf, type VfState } from './state.ts';

const RETURN_WAIT_MS = 3000;

/** Where the attachment left the VF's link. With no index, `create` did not finish. */
export interface Whereabouts {
  readonly netns: string | undefined;
  readonly index: number | undefined;
  readonly name: string;
}

/** A name that no other link has, for the way home: both of the VF's other names may be taken on the host. */
function parkingName({ address }: VfState): string {
  return `pbvf${address.replace(/\W/g, '').slice(-11)}`;
}

async function recall({ host }: Cards, state: VfState, { netns, index, name }: Whereabouts): Promise<void> {
  using sandbox = findSandbox(host, netns);
  if (!sandbox) return;
  const links = listLinks(sandbox);
  const expected = (link: KernelLink) => (index === undefined ? link.name === name : link.index === index);
  const link =
    links.find((one) => deviceOf(one) === state.address) ??
    links.find((one) => deviceOf(one) === undefined && expected(one));
  if (link) await moveLink(sandbox, link.index, host, { name: parkingName(state) });
}

function hostLinkOf(cards: Cards, state: VfState): KernelLink | undefined {
  const name = presentVf(cards, state)?.netdev;
  return (
    findLink(cards.host, parkingName(state)) ?? (name === undefined ? undefined : findLink(cards.host, name))
  );
}

/** The name may be held for a moment by another VF, which a deleted namespace sent home under its Pod's name. */
async function restoreName(
  { host, log }: Cards,
  state: VfState,
  link: KernelLink,
  name: string,
): Promise<void> {
  if (link.name === name) return;
  const rename = (to: string) => setLinkOffLoop(host, link.index, { name: to });
  const isFree = () => (findLink(host, name)?.index ?? link.index) === link.index;
  if (link.up) await setLinkOffLoop(host, link.index, { up: false });
  if (!isFree()) await rename(parkingName(state));
  if (await shortly(RETURN_WAIT_MS, isFree)) await rename(name);
  else log.warn({ vf: state.address, name, now: parkingName(state) }, "another link has taken a VF's name");
}

async function restoreRecordedMac(control: VfControl, { settings, netdev }: VfState): Promise<void> {
  try {
    await control.setRecordedMac(settings.mac);
  } catch (error) {
    // Some cards cannot go back to having no MAC on record.
    if (settings.mac !== NO_MAC || !netdev) throw error;
    await control.setRecordedMac(netdev.mac);
  }
}

/**
 * Repeatable. A VF whose link is neither in the sandbox nor on the host is left alone, and this fails: a deleted
 * namespace lets its devices go some time later, and until then the VF must keep its VLAN and its owner.
 */
export async function restoreVf(cards: Cards, state: VfState, whereabouts: Whereabouts): Promise<void> {
  const { host } = cards;
  const vf = presentVf(cards, state);
  if (!vf) return;
  const control = new VfControl(host, vf);
  const original = vf.driver === state.driver ? state.netdev : undefined;
  if (!original) {
    await control.configure(state.settings);
    return restoreRecordedMac(control, state);
  }

  await recall(cards, state, whereabouts);
  const link = await shortly(RETURN_WAIT_MS, () => hostLinkOf(cards, state));
  if (!link) {
    const cause = 'a process still holds the network namespace that has it';
    throw new Fault('DeviceUnavailable', `${describeVf(vf)} is not back on the host yet: ${cause}`);
  }
  const netdev = { namespace: host, index: link.index };
  await control.configure(state.settings);
  await control.setMtu(netdev, original.mtu);
  await control.setLinkMac(netdev, original.mac);
  await restoreRecordedMac(control, state);
  await restoreName(cards, state, link, original.name);
  await setLinkOffLoop(host, link.index, { up: original.up });
}
