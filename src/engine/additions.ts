// Gives new attachments their addresses and links, in a change that takes nothing away.
import type { Clock } from '../runtime/clock.ts';
import { Convoy } from './convoy.ts';
import { hasExecutedMembers, type Links } from './link.ts';
import type { Chain } from './providers.ts';
import { allTo } from './record-writer.ts';
import type { SandboxState } from './sandbox-state.ts';

type Records = readonly { readonly id: number }[];

interface AdditionsDeps {
  readonly links: Links;
  readonly clock: Clock;
  /** Resolves once the attachment has addresses that it may put on a link. */
  readonly claim: (sandbox: SandboxState, id: number) => Promise<void>;
}

function needsNoRecordAfterBoot(chain: Chain): boolean {
  const { driver, addresses } = chain;
  return (
    !!driver.endsWithBoot && (!addresses || !!addresses.source.needsNoSync) && !hasExecutedMembers(chain)
  );
}

/** Whether its link can be made while the claim is under way. It stays down until the claim is through. */
function mayOverlapClaim({ driver, addresses, attachment, steps }: Chain): boolean {
  const { guest, claim } = attachment.selection;
  const isPlain = !attachment.device && !guest && !claim && !steps.some(({ plugin }) => plugin);
  return isPlain && !!driver.overlapsClaims && !!addresses?.source.leavesLinkAlone;
}

export class Additions {
  readonly #deps: AdditionsDeps;
  readonly #convoy: Convoy;

  constructor(deps: AdditionsDeps) {
    this.#deps = deps;
    this.#convoy = new Convoy(deps.clock);
  }

  /** One journal write covers all. */
  async make(sandbox: SandboxState, additions: Records, live: boolean): Promise<void> {
    const { links } = this.#deps;
    // A delegate cannot tell that a Pod's earlier sandbox has ended, so a claim with no record would stay with the Pod.
    const isFleeting =
      sandbox.record.origin !== 'delegate' &&
      additions.every(({ id }) => needsNoRecordAfterBoot(links.chainOf(sandbox, id)));
    await sandbox.writer.commit(allTo('adding', additions), isFleeting ? 'background' : 'intent');
    const plugAll = (): Promise<void> => this.#claimAndPlug(sandbox, additions, live);
    // The others wait for a disk, a plugin or a server more than for the CPU.
    if (!live || !isFleeting) return plugAll();
    // No event is followed for a link that is not committed, so one that has waited for others is checked.
    if (await this.#convoy.join(plugAll)) sandbox.dirty.add('links');
  }

  /** The claims run side by side while the links are made in order. */
  async #claimAndPlug(sandbox: SandboxState, additions: Records, live: boolean): Promise<void> {
    const { links, claim } = this.#deps;
    const claims = additions.map(({ id }) => ({ id, claimed: claim(sandbox, id) }));
    const allClaimed = Promise.allSettled(claims.map(({ claimed }) => claimed));
    // A retry would put a link into the Pod again and again, for as long as its claim fails.
    const isFirstTry = !sandbox.retries.isRetrying && !sandbox.fellBack;
    let begun = 0;
    try {
      for (const { id, claimed } of claims) {
        const overlaps = live && isFirstTry && mayOverlapClaim(links.chainOf(sandbox, id));
        await (overlaps ? Promise.race([claimed, this.#requestsSent()]) : claimed);
        begun++;
        await links.plug(sandbox, id, { live, claimed: overlaps ? claimed : undefined });
      }
    } catch (error) {
      await allClaimed;
      sandbox.writer.move(...allTo('claiming', additions.slice(begun)));
      // Where both fail, the claim's cause counts, as it does at each retry.
      await claims[begun - 1]?.claimed;
      throw error;
    }
  }

  /** A request leaves only after the rest of the work in its turn of the event loop. */
  #requestsSent(): Promise<void> {
    return new Promise((resolve) => this.#deps.clock.after(0, resolve));
  }
}
