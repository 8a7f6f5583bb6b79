import pRetry from 'p-retry';
import type { Host } from '../../linux/host.ts';
import { KernelError } from '../../linux/libc.ts';
import { findLink, getLink, setLinkOffLoop } from '../../linux/links.ts';
import type { Namespace } from '../../linux/namespace.ts';
import { NO_MAC, readVf, type VfSettings, writeVf } from '../../linux/vf.ts';
import { Fault, hasCode } from '../../model/fault.ts';
import { describeVf } from './state.ts';
import { type Change, changesTo, describeChange } from './vf-changes.ts';

/** A VF's own link, wherever it is. */
export interface Netdev {
  readonly namespace: Namespace;
  readonly index: number;
}

export interface VfIdentity {
  readonly address: string;
  readonly index: number;
  readonly pfAddress: string;
  readonly pfName: string;
}

const BUSY_RETRIES = 19;
const BUSY_PAUSE_MS = 100;

/** Intel's cards reset a VF after most changes, and answer "busy" until that is over. */
function retryWhileBusy(send: () => Promise<void>): Promise<void> {
  return pRetry(send, {
    retries: BUSY_RETRIES,
    minTimeout: BUSY_PAUSE_MS,
    factor: 1,
    shouldRetry: ({ error }) => hasCode(error, 'EBUSY', 'EAGAIN'),
  });
}

/** Changes one VF. Each call sends only what differs, so it can be repeated after a crash. */
export class VfControl {
  readonly #host: Host;
  readonly #identity: VfIdentity;

  constructor(host: Host, identity: VfIdentity) {
    this.#host = host;
    this.#identity = identity;
  }

  read(): VfSettings {
    const { pfName, index } = this.#identity;
    const settings = readVf(this.#host, pfName, index);
    if (settings) return settings;
    const problem = `${pfName} does not report ${describeVf(this.#identity)}`;
    throw new Fault('DeviceUnavailable', `${problem}; see that the PF's driver can configure VFs`, {
      awaitsLink: pfName,
    });
  }

  async configure(target: Change): Promise<void> {
    for (const change of changesTo(target, this.read())) await this.#write(change);
  }

  /**
   * Sets the MAC that the PF holds for the VF. `locked` writes it even if it matches: some cards merely mirror the
   * link's MAC there, and enforce it only after a write.
   */
  async setAdminMac(mac: string, { locked = false } = {}): Promise<void> {
    if (locked || this.read().mac !== mac) await this.#write({ mac });
  }

  /**
   * Comes before `setAdminMac`: on igb the other order stops the link from receiving. A card refuses a new MAC on
   * the link while the PF holds another for it, so the PF's is cleared if need be.
   */
  async setLinkMac({ namespace, index }: Netdev, mac: string): Promise<void> {
    if (getLink(namespace, index).mac === mac) return;
    const set = () => retryWhileBusy(() => setLinkOffLoop(namespace, index, { mac }));
    await this.#explainRefusal(`mac ${mac}`, async () => {
      try {
        await set();
      } catch (error) {
        if (!hasCode(error, 'EADDRNOTAVAIL', 'EPERM', 'EACCES')) throw error;
        // A card that cannot clear the admin MAC lets the link take the same one.
        await this.#write({ mac: NO_MAC }).catch(() => this.#write({ mac }));
        await set();
      }
    });
  }

  async setMtu({ namespace, index }: Netdev, mtu: number): Promise<void> {
    if (getLink(namespace, index).mtu === mtu) return;
    await this.#explainRefusal(`mtu ${mtu}`, () =>
      retryWhileBusy(() => setLinkOffLoop(namespace, index, { mtu })),
    );
  }

  #write(change: Partial<VfSettings>): Promise<void> {
    const { pfName, index } = this.#identity;
    return this.#explainRefusal(describeChange(change), () =>
      retryWhileBusy(() => writeVf(this.#host, pfName, index, change)),
    );
  }

  async #explainRefusal(setting: string, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (!(error instanceof KernelError)) throw error;
      const { pfName } = this.#identity;
      const down = findLink(this.#host, pfName)?.up === false;
      const remedy = down ? `bring ${pfName} up` : 'ask for a value that this card supports, or leave it out';
      const words = [error.explanation, error.code].filter(Boolean).join(', ');
      throw new Fault(
        'KernelRefused',
        `${describeVf(this.#identity)} refuses ${setting} (${words}); ${remedy}`,
        {
          cause: error,
          awaitsLink: down ? pfName : undefined,
        },
      );
    }
  }
}
