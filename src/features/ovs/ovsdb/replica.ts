import * as z from 'zod';

const uuid = z.tuple([z.literal('uuid'), z.string()]).transform(([, id]) => id);
const stringMap = z
  .tuple([z.literal('map'), z.array(z.tuple([z.string(), z.string()]))])
  .transform(([, pairs]) => new Map(pairs));

/** RFC 7047 lets a set of one be written as its member. */
function setOf<T>(atom: z.ZodType<T>) {
  const several = z.tuple([z.literal('set'), z.array(atom)]).transform(([, members]) => members);
  return z.union([several, atom.transform((member) => [member])]);
}

function optional<T>(atom: z.ZodType<T>) {
  return setOf(atom).transform((members) => members.at(0));
}

// Statistics and status are left out: they change every few seconds on every interface.
const TABLES = {
  Open_vSwitch: z.object({ cur_cfg: z.number(), next_cfg: z.number() }),
  Bridge: z.object({ name: z.string(), datapath_type: z.string(), ports: setOf(uuid) }),
  Port: z.object({
    name: z.string(),
    interfaces: setOf(uuid),
    vlan_mode: optional(z.string()),
    tag: optional(z.number()),
    trunks: setOf(z.number()),
    external_ids: stringMap,
  }),
  Interface: z.object({
    name: z.string(),
    type: z.string(),
    ofport: optional(z.number()),
    ofport_request: optional(z.number()),
    link_state: optional(z.string()),
    error: optional(z.string()),
    external_ids: stringMap,
  }),
};
type Row<Table extends keyof typeof TABLES> = Readonly<z.infer<(typeof TABLES)[Table]>>;

export const MONITOR_REQUESTS = Object.fromEntries(
  Object.entries(TABLES).map(([table, row]) => [table, { columns: Object.keys(row.shape) }]),
);

function changesTo<T>(row: z.ZodType<T>) {
  return z.record(z.string(), z.object({ new: row.optional() })).default({});
}

const Update = z.object({
  Open_vSwitch: changesTo(TABLES.Open_vSwitch),
  Bridge: changesTo(TABLES.Bridge),
  Port: changesTo(TABLES.Port),
  Interface: changesTo(TABLES.Interface),
});

function merge<T>(rows: Map<string, T>, changes: Record<string, { new?: T }>): void {
  for (const [id, { new: row }] of Object.entries(changes)) {
    if (row) rows.set(id, row);
    else rows.delete(id);
  }
}

/** An interface with the port and the bridge that hold it. A bond's members share one port. */
export interface Plugged {
  readonly bridge: Row<'Bridge'>;
  readonly portId: string;
  readonly port: Row<'Port'>;
  readonly interface: Row<'Interface'>;
}

/** The switch's configuration, as one monitor reports it. */
export class Replica {
  readonly #root = new Map<string, Row<'Open_vSwitch'>>();
  readonly #bridges = new Map<string, Row<'Bridge'>>();
  readonly #ports = new Map<string, Row<'Port'>>();
  readonly #interfaces = new Map<string, Row<'Interface'>>();
  #plugged: Map<string, Plugged> | undefined;

  /** Takes the `table-updates` of a monitor's reply or notification. */
  apply(tableUpdates: unknown): void {
    const update = Update.parse(tableUpdates);
    merge(this.#root, update.Open_vSwitch);
    merge(this.#bridges, update.Bridge);
    merge(this.#ports, update.Port);
    merge(this.#interfaces, update.Interface);
    this.#plugged = undefined;
  }

  /** A client raises `next_cfg`, and ovs-vswitchd copies it to `cur_cfg` once the datapath follows. */
  get generation(): { readonly asked: number; readonly applied: number } {
    const [root] = this.#root.values();
    return { asked: root?.next_cfg ?? 0, applied: root?.cur_cfg ?? 0 };
  }

  get bridges(): readonly Row<'Bridge'>[] {
    return [...this.#bridges.values()];
  }

  bridge(name: string): Row<'Bridge'> | undefined {
    return this.bridges.find((bridge) => bridge.name === name);
  }

  /** By the interface's name, which is unique in the database. */
  get plugged(): ReadonlyMap<string, Plugged> {
    this.#plugged ??= new Map(
      this.bridges.flatMap((bridge) =>
        bridge.ports
          .flatMap((portId) => this.#membersOf(bridge, portId))
          .map((it) => [it.interface.name, it]),
      ),
    );
    return this.#plugged;
  }

  #membersOf(bridge: Row<'Bridge'>, portId: string): Plugged[] {
    const port = this.#ports.get(portId);
    if (!port) return [];
    return port.interfaces.flatMap((id) => {
      const member = this.#interfaces.get(id);
      return member ? [{ bridge, portId, port, interface: member }] : [];
    });
  }
}
