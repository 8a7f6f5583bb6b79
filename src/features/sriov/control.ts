import { setTimeout as sleep } from 'node:timers/promises';
import type { Host } from '../../linux/host.ts';
import { KernelError } from '../../linux/libc.ts';
import { findLink, getLink, setLinkOffLoop } from '../../linux/links.ts';
import type { Namespace } from '../../linux/namespace.ts';
import { NO_MAC, readVf, type VfSettings, writeVf } from '../../linux/vf.ts';
import { Fault, hasCode } from '../../model/fault.ts';
import { type Change, changesTo, describeChange } from './vf-changes.ts';
import { describeVf } from './state.ts';

/** A VF's own link, wherever it is. */
export interface Netdev {
  readonly namespace: Namespace;
  readonly index: number;
}

export interface Slot {
  readonly address: string;
  readonly index: number;
  readonly pfAddress: string;
  readonly pfName: string;
}

const BUSY_ATTEMPTS = 20;
const BUSY_PAUSE_MS = 100;

/** Intel's cards reset a VF after most changes, and answer "busy" until that is over. */
async function whenReady(send: () => Promise<void>): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await send();
    } catch (error) {
      if (attempt === BUSY_ATTEMPTS || !hasCode(error, 'EBUSY', 'EAGAIN')) throw error;
      await sleep(BUSY_PAUSE_MS);
    }
  }
}

/** Changes one VF. Each call sends only what differs, so it can be repeated after a crash. */
export class VfControl {
  readonly #host: Host;
  readonly #slot: Slot;

  constructor(host: Host, slot: Slot) {
    this.#host = host;
    this.#slot = slot;
  }

  read(): VfSettings {
    const { pfName, index } = this.#slot;
    const settings = readVf(this.#host, pfName, index);
    if (settings) return settings;
    const problem = `${pfName} does not report ${describeVf(this.#slot)}`;
    throw new Fault('DeviceUnavailable', `${problem}; see that the PF's driver can configure VFs`, {
      awaitsLink: pfName,
    });
  }

  async configure(target: Change): Promise<void> {
    for (const change of changesTo(target, this.read())) await this.#write(change);
  }

  /** `locked` also writes a record that already matches: a card that mirrors the link's MAC only then enforces it. */
  async setRecordedMac(mac: string, { locked = false } = {}): Promise<void> {
    if (locked || this.read().mac !== mac) await this.#write({ mac });
  }

  /**
   * Comes before `setRecordedMac`: on igb the other order leaves the link deaf. A card refuses the link a new
   * MAC while the PF's record holds another, so that record is cleared if need be.
   */
  async setLinkMac({ namespace, index }: Netdev, mac: string): Promise<void> {
    if (getLink(namespace, index).mac === mac) return;
    const set = () => whenReady(() => setLinkOffLoop(namespace, index, { mac }));
    await this.#naming(`mac ${mac}`, async () => {
      try {
        await set();
      } catch (error) {
        if (!hasCode(error, 'EADDRNOTAVAIL', 'EPERM', 'EACCES')) throw error;
        // A card that cannot clear its record lets the link follow a new one.
        await this.#write({ mac: NO_MAC }).catch(() => this.#write({ mac }));
        await set();
      }
    });
  }

  async setMtu({ namespace, index }: Netdev, mtu: number): Promise<void> {
    if (getLink(namespace, index).mtu === mtu) return;
    await this.#naming(`mtu ${mtu}`, () => whenReady(() => setLinkOffLoop(namespace, index, { mtu })));
  }

  #write(change: Partial<VfSettings>): Promise<void> {
    const { pfName, index } = this.#slot;
    return this.#naming(describeChange(change), () =>
      whenReady(() => writeVf(this.#host, pfName, index, change)),
    );
  }

  async #naming(setting: string, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (!(error instanceof KernelError)) throw error;
      const { pfName } = this.#slot;
      const down = findLink(this.#host, pfName)?.up === false;
      const remedy = down ? `bring ${pfName} up` : 'ask for a value that this card supports, or leave it out';
      const words = [error.explanation, error.code].filter(Boolean).join(', ');
      throw new Fault('KernelRefused', `${describeVf(this.#slot)} refuses ${setting} (${words}); ${remedy}`, {
        cause: error,
        awaitsLink: down ? pfName : undefined,
      });
    }
  }
}
