// Converts a record of format 1, which release 0.1.0 wrote. Nothing else knows that format.
import * as z from 'zod';
import { AttachmentSpec } from '../../model/attachment.ts';
import { familyOf } from '../../model/ip.ts';
import { Link } from '../../model/link.ts';
import { ipamOf } from '../../model/network.ts';
import { DefaultRoute } from '../../model/pod-netns.ts';
import { stageOf } from '../../model/record.ts';
import { Result } from '../../model/result.ts';
import { JsonObject, parseOrFault } from '../../model/schema.ts';
import { addressesOf, gatewaysOf } from '../../model/status.ts';

/** The names that format 2 stores for what format 1 left unnamed. */
const PLUGIN = 'plugin';
const DEFAULT_ROUTE = 'default-route';
const VF_DRIVERS = ['sriov', 'ovs', 'antrea'];

const Provider = z.object({ name: z.string(), member: z.int() });

/** Fields that are not listed mean the same in both formats. */
const Attachment = z.looseObject({
  spec: AttachmentSpec,
  primary: z.boolean().optional(),
  /** Absent where every member was executed. */
  driver: Provider.optional(),
  source: Provider.optional(),
  link: Link.optional(),
  result: Result.optional(),
  former: Link.optional(),
  formerState: JsonObject.optional(),
  /** The member whose ADD failed: -1 before the first, and their number after the last. */
  failedAt: z.int().optional(),
});
type Attachment = z.infer<typeof Attachment>;

const routes = z.array(DefaultRoute).default([]);
/** The default routes of the whole sandbox. */
const Steering = z.object({ added: routes, displaced: routes, active: routes });
type Steering = z.infer<typeof Steering>;

const Sandbox = z.looseObject({
  netnsIdentity: z.number().optional(),
  netnsCookie: z.number().optional(),
  steering: Steering.optional(),
  attachments: z.array(Attachment),
});

/** An executed plugin's link had its addresses among its details. */
function convertLink(link: Link | undefined): Link | undefined {
  const { addresses, ...details } = link?.details ?? {};
  const observed = z.array(z.string()).safeParse(addresses).data;
  return link && observed ? { ...link, addresses: observed, details } : link;
}

/** Format 1 did not mark a VF under a userspace driver, which has no link in the Pod. */
function withHold(link: Link | undefined, driver: string): Link | undefined {
  const isHeld = link && link.index === undefined && VF_DRIVERS.includes(driver);
  return isHeld ? { ...link, heldByPod: true } : link;
}

/** This attachment's share of the sandbox's default routes. */
function defaultRouteState(
  { spec, link, result }: Attachment,
  steering: Steering | undefined,
): JsonObject | undefined {
  if (!steering || !link || !spec.selection.defaultRoute) return undefined;
  const isOwn = ({ index }: DefaultRoute): boolean => index === link.index;
  const added = steering.added.filter(isOwn);
  const own = [
    ...added,
    ...steering.active.filter(
      (route) => isOwn(route) && !added.some(({ gateway }) => gateway === route.gateway),
    ),
  ];
  const families = [...own.map(({ family }) => family), ...gatewaysOf(spec.selection, result).map(familyOf)];
  return {
    routes: own,
    added,
    displaced: steering.displaced.filter(({ family }) => families.includes(family)),
  };
}

function convertAttachment(old: Attachment, id: number, steering: Steering | undefined): JsonObject {
  const { primary, failedAt, formerState, ...rest } = old;
  const { spec, result } = old;
  const { plugins } = spec.network.config;
  const driver = old.driver ?? { name: PLUGIN, member: 0 };
  const executesIpam =
    old.driver && plugins.map(ipamOf)[driver.member] && old.source?.member !== driver.member;
  const members = plugins.map((_, member) => ({ name: PLUGIN, member }));
  const stages = [
    ...members.map((one) =>
      one.member === driver.member ? ['link', ...(executesIpam ? ['addresses'] : [])] : [stageOf(one)],
    ),
    ['device-info'],
  ];
  const former = convertLink(old.former);
  const state = defaultRouteState(old, steering);
  return {
    ...rest,
    id,
    spec: { ...spec, primary },
    driver,
    source: executesIpam ? { name: PLUGIN, member: driver.member } : old.source,
    steps: [
      ...members.filter(({ member }) => member !== driver.member),
      ...(spec.selection.defaultRoute ? [{ name: DEFAULT_ROUTE }] : []),
    ],
    stepStates: state && { [DEFAULT_ROUTE]: state },
    link: withHold(convertLink(old.link), driver.name),
    // Format 1 kept `former` after a successful repair, when it is stale.
    former:
      old.link && failedAt === undefined
        ? undefined
        : former && {
            link: former,
            state: formerState,
            addresses: addressesOf({ spec, result, link: former }),
          },
    startedStages: failedAt === undefined ? undefined : stages.slice(0, failedAt + 1).flat(),
  };
}

/** Pure. The result is still to be parsed as format 2, which drops the fields that a phase does not have. */
export function fromFormat1(value: unknown): JsonObject {
  const {
    netnsIdentity: inode,
    netnsCookie: cookie,
    steering,
    attachments,
    ...rest
  } = parseOrFault(Sandbox, value, 'JournalFailed');
  return {
    ...rest,
    version: 2,
    netnsIdentity: inode === undefined ? undefined : { inode, cookie },
    attachments: attachments.map((attachment, at) => convertAttachment(attachment, at + 1, steering)),
  };
}
