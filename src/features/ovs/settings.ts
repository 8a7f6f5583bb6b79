import * as z from 'zod';

const Socket = z.string().regex(/^((unix:)?\/|tcp:).+$/);

export const OvsSettings = z.object({
  ovs: z
    .object({
      socket: Socket.optional().describe(
        "OVSDB's socket, as `unix:PATH` or `tcp:ADDRESS:PORT`. By default `unix:/run/openvswitch/db.sock`.",
      ),
      allowedSockets: z
        .array(Socket)
        .optional()
        .describe("Further sockets that a network's `socket_file` may name. None by default."),
    })
    .optional(),
  antrea: z
    .object({
      bridge: z.string().min(1).optional().describe("The Open vSwitch bridge for Antrea's VLAN networks."),
    })
    .optional(),
});
export type OvsSettings = Readonly<z.infer<typeof OvsSettings>>;
