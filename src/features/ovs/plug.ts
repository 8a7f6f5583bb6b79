import { Fault } from '../../model/fault.ts';
import type { Database } from './ovsdb/database.ts';
import type { Replica } from './ovsdb/replica.ts';
import { driftOf, errorOf, isHeldBy, plugOperations, type PortSpec, unplugOperations } from './port.ts';

/** Waits for ovs-vswitchd to take over what the database says by now. */
function applied(database: Database, { generation }: Replica): Promise<Replica | undefined> {
  return database.until((now) => now.generation.applied >= generation.asked, database.timing.applyMs);
}

/** Returns once the datapath has the port as specified, so that the first packets, gratuitous ARP too, pass. */
export async function plug(database: Database, spec: PortSpec): Promise<void> {
  const replica = await applied(database, await database.change((rows) => plugOperations(rows, spec)));
  if (!replica) {
    const problem = `ovs-vswitchd did not apply port ${spec.name} within ${database.timing.applyMs / 1000} s`;
    throw new Fault('SwitchUnavailable', `${problem}; see that it runs on this node`);
  }
  const problem = driftOf(replica, spec) ?? errorOf(replica, spec.name);
  if (problem !== undefined) throw new Fault('SwitchRefused', problem);
}

export async function awaitCarrier(database: Database, name: string, ms: number): Promise<void> {
  if (await database.until((now) => now.plugged.get(name)?.interface.link_state === 'up', ms)) return;
  const remedy = 'check the device, or raise link_state_check_retries';
  throw new Fault('SwitchRefused', `port ${name} has no carrier after ${ms} ms; ${remedy}`);
}

/** Removes the port only if it is this holder's, so a late call cannot touch a representor's next owner. */
export async function unplug(database: Database, spec: Pick<PortSpec, 'name' | 'holder'>): Promise<void> {
  await database.change((replica) => {
    const plugged = replica.plugged.get(spec.name);
    return unplugOperations(plugged && isHeldBy(plugged, spec.holder) ? [plugged] : []);
  }, 0);
}
