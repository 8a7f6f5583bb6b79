import type { Driver, Health, LinkRequest } from '../../model/driver.ts';
import { Fault, messagesOf } from '../../model/fault.ts';
import type { Link } from '../../model/link.ts';
import { parseConfig, podArguments, statedKeys } from './config.ts';
import type { Backend } from './backends/backend.ts';
import type { Database } from './ovsdb/database.ts';
import { awaitCarrier, plug, unplug } from './plug.ts';
import { driftOf, errorOf, refuseForeign } from './port.ts';
import {
  carrierPatience,
  chooseBridge,
  portSpecOf,
  requireDevice,
  resolve,
  type Resolved,
  staysInPlace,
  validateRequest,
} from './request.ts';
import { resolveDefaults, type NodeConfig } from './node-config.ts';
import { Details, type Place } from './state.ts';
import type { Supervisor } from './supervisor.ts';

export interface OvsDeps {
  readonly nodeConfig: NodeConfig;
  readonly supervisor: Supervisor;
  readonly veth: Backend;
  readonly vf: Backend;
}

function isAway(error: unknown): boolean {
  return error instanceof Fault && error.reason === 'SwitchUnavailable';
}

async function join(database: Database, end: Backend, resolved: Resolved, link: Link): Promise<Link> {
  const port = portSpecOf(resolved, link);
  const bridge = (await database.read()).bridge(port.bridge);
  if (bridge?.datapath_type === 'netdev') end.suitUserspace(resolved.job, link);
  await plug(database, port);
  return { ...link, details: { ...link.details, port } };
}

/** Nothing can be mended without OVSDB. The supervisor looks at each port once that is back. */
async function portHealth(database: Database, link: Link): Promise<Health> {
  const { port } = Details.parse(link.details);
  const replica = await database.read(0).catch((error: unknown) => {
    if (!isAway(error)) throw error;
  });
  const why = replica && (driftOf(replica, port) ?? errorOf(replica, port.name));
  return why === undefined ? { kind: 'healthy' } : { kind: 'broken', why };
}

/** Ports on an Open vSwitch bridge, from ovs-cni's configs. An attachment with a device never gets a veth. */
export function ovsDriver({ nodeConfig, supervisor, veth, vf }: OvsDeps): Driver {
  const endOf = ({ attachment }: LinkRequest): Backend => (attachment.device ? vf : veth);
  const databaseOf = ({ place }: Resolved): Database => supervisor.database(place.socket);
  return {
    name: 'ovs',
    standalone: true,
    accepts: (plugin) => plugin.type === 'ovs' || (plugin.type === 'patchbay' && plugin['driver'] === 'ovs'),
    validate: (request) => messagesOf(validateRequest(nodeConfig, request)),
    canUpdate: staysInPlace,

    async prepare(request, preparation) {
      requireDevice(request);
      const { socket, defaults } = resolveDefaults(nodeConfig, request.plugin);
      const { port, uplinks, state } = await endOf(request).prepare(request, preparation);
      const replica = await supervisor.database(socket).read();
      refuseForeign(replica, port);
      const bridge = chooseBridge(replica, {
        bridge: parseConfig({ ...defaults, ...statedKeys(request.plugin) }).bridge,
        onOvn: podArguments(request).ovnPort !== undefined,
        uplinks,
      });
      return { ...state, ovs: { socket, defaults, bridge, port } satisfies Place };
    },

    async create(job, former) {
      const [end, resolved] = [endOf(job), resolve(job)];
      // Until the datapath has followed, a representor may still be in its last owner's VLAN.
      if (end.reused) await plug(databaseOf(resolved), portSpecOf(resolved));
      const link = await join(databaseOf(resolved), end, resolved, await end.create(resolved.job, former));
      // A userspace VF has no carrier until the Pod's process starts it.
      if (link.index !== undefined && job.lease.ips.length > 0) {
        await awaitCarrier(databaseOf(resolved), resolved.place.port, carrierPatience(resolved.config));
      }
      return link;
    },

    async update(before, after, link) {
      const [end, resolved] = [endOf(after), resolve(after)];
      return join(
        databaseOf(resolved),
        end,
        resolved,
        await end.update(resolve(before).job, resolved.job, link),
      );
    },

    async check(job, link) {
      const resolved = resolve(job);
      const health = await endOf(job).check(resolved.job, link);
      return health.kind === 'healthy' ? portHealth(databaseOf(resolved), link) : health;
    },

    async remove(job, link, netns) {
      const [end, resolved] = [endOf(job), resolve(job)];
      let portRemains = false;
      try {
        await unplug(databaseOf(resolved), portSpecOf(resolved));
      } catch (error) {
        // A port without its veth is harmless. A representor's would put the VF's next owner on this VLAN.
        if (end.reused || !isAway(error)) throw error;
        portRemains = true;
      } finally {
        await end.remove(resolved.job, link, netns);
      }
      // A sweep spares a port for as long as its link is there.
      if (portRemains) supervisor.sweepLater(databaseOf(resolved));
    },
  };
}
