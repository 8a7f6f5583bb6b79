import { isDeepStrictEqual } from 'node:util';
import type { Cards } from '../features/sriov/cards.ts';
import { sriovDriver } from '../features/sriov/driver.ts';
import { SriovSettings } from '../features/sriov/feature.ts';
import { inventory, ownersOf } from '../features/sriov/inventory.ts';
import { watchLinks } from '../linux/link-events.ts';
import { PciBus } from '../linux/pci.ts';
import { messageOf } from '../model/fault.ts';
import type { Sandboxes } from '../model/record.ts';
import { WorkQueue } from '../runtime/work-queue.ts';
import type { AgentContext, Capability } from './capability.ts';

const FIELD = 'physicalFunctions';
/** Making VFs raises a burst of link events. */
const SETTLE_MS = 1000;
/** A VF that goes from no driver to a userspace one raises none. */
const RESCAN_MS = 60_000;

function publishInventory(context: AgentContext, cards: Cards, sandboxes: Sandboxes): void {
  const { host, log, publisher, settings, signal } = context;
  let owners = new Map<string, string>();
  let due = false;
  const queue = new WorkQueue({
    signal,
    async work() {
      due = false;
      queue.addAfter(FIELD, RESCAN_MS);
      owners = ownersOf(sandboxes.records());
      publisher.publish(FIELD, await inventory(cards, owners));
    },
    onError: (_, error) => log.warn({ cause: messageOf(error) }, 'cannot list the SR-IOV cards'),
  });
  const soon = (): void => {
    if (!due) queue.addAfter(FIELD, SETTLE_MS);
    due = true;
  };
  watchLinks(host, signal, (event) => {
    if (event.kind === 'overflow' || (event.kind === 'host' && !event.name.startsWith('veth'))) soon();
  });
  sandboxes.onReconciled(({ record }) => {
    if (owners.size === 0 && ownersOf([record]).size === 0) return;
    if (!isDeepStrictEqual(owners, ownersOf(sandboxes.records()))) soon();
  });
  settings.onChange(soon);
  queue.add(FIELD);
}

export function sriovCapability(context: AgentContext): Capability {
  const { host, log, publisher, settings } = context;
  const pools = () => settings.read(SriovSettings).sriov?.pools ?? [];
  const cards = { host, pci: new PciBus(), pools, log };
  return {
    drivers: [sriovDriver(cards)],
    start(sandboxes) {
      if (cards.pci.physicalFunctions().length > 0) publishInventory(context, cards, sandboxes);
      else publisher.publish(FIELD, undefined);
    },
  };
}
