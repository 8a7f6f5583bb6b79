// An attachment's addresses, apart from its link: claiming them, and making sure that they are still its own.
import type { AttachmentSpec } from '../model/attachment.ts';
import { faultAbout } from '../model/fault.ts';
import { contains, familyOf, parseCidr, parseIp, withoutPrefix } from '../model/ip.ts';
import type { Lease, LeasedAddress, Route } from '../model/lease.ts';
import type { Problem } from '../model/plan.ts';
import type { AttachmentRecord } from '../model/record.ts';
import { addressingOf, leaseFor, type Links } from './link.ts';
import { COMMITTED } from './phases.ts';
import { problemOf, subjectOf } from './problem.ts';
import type { SandboxState } from './sandbox-state.ts';

function requestedIn({ selection }: AttachmentSpec): string[] {
  return [selection.ips, selection.cniArgs?.['ips']]
    .flat()
    .filter((ip) => typeof ip === 'string')
    .map(withoutPrefix);
}

/** The addresses of the leaving that `spec` may take over: all that no other addition of the change has or asks for. */
export function transferable(
  spec: AttachmentSpec,
  leaving: readonly AttachmentRecord[],
  others: readonly AttachmentRecord[],
): LeasedAddress[] {
  const own = new Set(requestedIn(spec));
  const requested = new Set(others.flatMap((other) => requestedIn(other.spec)));
  const taken = new Set(others.flatMap(({ lease }) => lease?.ips ?? []).map(({ claim }) => claim));
  const isOwn = (record: AttachmentRecord): number => Number(record.spec.interface === spec.interface);
  return leaving
    .toSorted((a, b) => isOwn(b) - isOwn(a))
    .flatMap(({ lease }) => lease?.ips ?? [])
    .filter(({ claim }) => claim === undefined || !taken.has(claim))
    .filter(({ address }) => own.has(withoutPrefix(address)) || !requested.has(withoutPrefix(address)));
}

function isOnLink(gateway: string, { address }: LeasedAddress): boolean {
  const subnet = parseCidr(address);
  const ip = parseIp(gateway);
  return subnet !== undefined && ip !== undefined && contains(subnet, ip);
}

/** A route goes only where it needed one of the lost addresses. */
export function withoutAddresses<T extends Pick<Lease, 'ips' | 'routes'>>(
  from: T,
  lost: readonly string[],
): T {
  const kept = from.ips.filter(({ address }) => !lost.includes(address));
  const survives = ({ dst, gw }: Route): boolean => {
    const inFamily = ({ address }: LeasedAddress): boolean => familyOf(address) === familyOf(dst);
    const before = from.ips.filter(inFamily);
    const after = kept.filter(inFamily);
    if (after.length === before.length) return true;
    if (gw === undefined)
      return (
        after.some(({ gateway }) => gateway) || (after.length > 0 && !before.some(({ gateway }) => gateway))
      );
    return (
      after.some((ip) => isOnLink(gw, ip)) || (after.length > 0 && !before.some((ip) => isOnLink(gw, ip)))
    );
  };
  return { ...from, ips: kept, routes: from.routes.filter(survives) };
}

export class Claims {
  readonly #links: Links;

  constructor(links: Links) {
    this.#links = links;
  }

  async claim(sandbox: SandboxState, id: number, held: readonly LeasedAddress[]): Promise<void> {
    const { attachment, addresses } = this.#links.chainOf(sandbox, id);
    if (!addresses || addresses.source.needsLink) return;
    const lease = await sandbox.call('claim', attachment, () => addresses.source.claim(addresses.job, held));
    sandbox.writer.update(id, { lease: leaseFor(attachment, lease) });
  }

  /** Makes the sandbox's claims again, if they are marked dirty. Returns what failed. */
  async restoreAll(sandbox: SandboxState): Promise<Problem[]> {
    if (!sandbox.dirty.delete('addresses')) return [];
    const problems: Problem[] = [];
    for (const { id, spec } of sandbox.writer.inPhase(...COMMITTED)) {
      const problem = await sandbox.retries.attempt(`restore ${spec.interface}`, async () => {
        try {
          await this.#restore(sandbox, id);
          return undefined;
        } catch (error) {
          const fault = faultAbout(
            'its addresses cannot be claimed again, so another Pod may get them',
            problemOf(spec, error).fault,
          );
          return { problem: problemOf(spec, fault) };
        }
      });
      if (problem) problems.push(problem);
    }
    if (problems.length > 0) sandbox.dirty.add('addresses');
    return problems;
  }

  /** An address that another owner has by now leaves the link at once. */
  async #restore(sandbox: SandboxState, id: number): Promise<void> {
    const { spec, lease, result, link, former } = sandbox.writer.get(id);
    const chain = this.#links.chainOf(sandbox, id);
    const { addresses } = chain;
    if (!addresses || !lease) return;
    const taken = await sandbox.call('restore', spec, () => addresses.source.restore(addresses.job, lease));
    if (taken.length === 0) return;
    const lost = taken.map(({ address }) => address);
    const isKept = (address: string): boolean => !lost.includes(address);
    const before = addressingOf(chain);
    await this.#links.configure(sandbox, id, { before, after: withoutAddresses(before, lost), live: true });
    sandbox.writer.update(id, {
      lease: withoutAddresses(lease, lost),
      result: result && withoutAddresses(result, lost),
      link: link && { ...link, addresses: link.addresses?.filter(isKept) },
      former: former && { ...former, addresses: former.addresses.filter(isKept) },
      shortOfAddresses: true,
    });
    await sandbox.writer.trySave();
    const message = `${spec.interface} gave up ${lost.map(withoutPrefix).join(', ')}, which another owner has claimed`;
    sandbox.notify({ type: 'Warning', reason: 'AddressLost', message, about: subjectOf(spec) });
  }
}
