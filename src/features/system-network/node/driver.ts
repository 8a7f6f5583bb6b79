// Pods on a system network. Each is a sibling of the node's interface, created by the macvlan or the overlay driver.
import * as z from 'zod';
import type { GrantAnswer } from '../../../model/access.ts';
import { qualifiedName } from '../../../model/attachment.ts';
import type { Driver, LinkJob, LinkRequest } from '../../../model/driver.ts';
import { Fault, messagesOf } from '../../../model/fault.ts';
import type { Link } from '../../../model/link.ts';
import { PLUGIN_TYPE } from '../../../model/names.ts';
import { same } from '../../../model/equality.ts';
import { networkIn, validateSystemNetwork } from '../network.ts';
import { quote } from '../../../model/text.ts';
import { DRIVER_NAME, PRIVATE_ANNOTATION } from '../system-network.ts';
import type { Grant } from '../settings.ts';
import type { NodeReconciler } from './reconciler.ts';
import { namesOf } from './naming.ts';

export interface DriverDeps {
  readonly reconciler: Pick<NodeReconciler, 'has' | 'uplink' | 'problem' | 'kubeVirtNamespace'>;
  readonly grants: () => readonly Grant[];
  readonly macvlan: Driver;
  readonly overlay: Driver;
}

const State = z.object({ mtu: z.int(), master: z.string().optional(), overlay: z.string().optional() });

/** What a Pod's link is replaced for. */
const placeOf = (uplink: z.infer<typeof State>): unknown => uplink.overlay ?? uplink;

function grantOf({ reconciler, grants }: DriverDeps, request: LinkRequest): GrantAnswer {
  const name = networkIn(request);
  const { network, sandbox } = request.attachment;
  const { namespace } = sandbox.pod;
  if (PRIVATE_ANNOTATION in network.annotations && network.namespace !== namespace)
    return new Fault('NotAllowed', `${qualifiedName(network)} serves only its own namespace`);
  const covers = ({ namespaces, networks }: Grant): boolean =>
    networks.includes(name) && (namespaces.includes(namespace) || namespaces.includes('*'));
  // virt-handler keeps its interface until KubeVirt replaces it, so that no migration is cut.
  if (reconciler.kubeVirtNamespace(name) === namespace) return undefined;
  if (grants().some(covers)) return 'granted';
  return new Fault(
    'NotAllowed',
    `the SystemNetwork ${quote(name)} is not granted to the namespace ${quote(namespace)}; ` +
      'an administrator can add it to systemNetworks.grants in the PatchbayConfig',
  );
}

export function systemNetworkDriver(deps: DriverDeps): Driver {
  const { reconciler } = deps;
  const delegate = (job: LinkJob, state = job.state): [Driver, LinkJob] => {
    const { mtu, master, overlay } = State.parse(state);
    if (overlay === undefined) return [deps.macvlan, { ...job, plugin: { type: 'macvlan', master, mtu } }];
    const network = { ...job.attachment.network, namespace: '', name: overlay };
    const plugin = { type: PLUGIN_TYPE, driver: 'overlay', mtu };
    return [deps.overlay, { ...job, plugin, attachment: { ...job.attachment, network } }];
  };
  /** On an overlay the MTU follows the nodes that join, and so changes on the link that the Pod has. */
  const movedMtu = (job: LinkJob, link: Link): number | undefined => {
    const uplink = reconciler.uplink(networkIn(job));
    return uplink && 'overlay' in uplink && uplink.mtu !== link.mtu ? uplink.mtu : undefined;
  };
  return {
    name: DRIVER_NAME,
    standalone: true,
    accepts: (plugin) => plugin.type === PLUGIN_TYPE && plugin['driver'] === DRIVER_NAME,

    validate(request) {
      const answer = grantOf(deps, request);
      if (answer instanceof Fault) throw answer;
      return messagesOf(validateSystemNetwork(request));
    },

    grant: (request) => grantOf(deps, request),

    async prepare(request) {
      const name = networkIn(request);
      const uplink = reconciler.uplink(name);
      if (uplink) return uplink;
      const cause = reconciler.problem(name)?.message ?? 'it does not exist, or does not select this node';
      throw new Fault('NetworkNotFound', `the SystemNetwork ${quote(name)} is not on this node: ${cause}`, {
        awaitsLink: namesOf(name).interface,
      });
    },

    create(job, former) {
      const [driver, delegated] = delegate(job);
      return driver.create(delegated, former);
    },

    canUpdate: (before, after) => networkIn(before) === networkIn(after),

    update(before, after, link) {
      const state = before.state ?? after.state;
      const mtu = movedMtu(after, link);
      const [driver, oldJob] = delegate(before, mtu ? { ...state, mtu: link.mtu } : state);
      const [, newJob] = delegate(after, mtu ? { ...state, mtu } : state);
      return driver.update(oldJob, newJob, link);
    },

    async check(job, link) {
      const name = networkIn(job);
      const uplink = reconciler.uplink(name);
      // There is no uplink while the node's own interface is being repaired, but the Pod's may still work.
      const moved = uplink ? !same(placeOf(uplink), placeOf(State.parse(job.state))) : !reconciler.has(name);
      if (moved) return { kind: 'gone', why: `the SystemNetwork ${quote(name)} changed or left this node` };
      const [driver, delegated] = delegate(job);
      const health = await driver.check(delegated, link);
      const mtu = health.kind === 'healthy' && movedMtu(job, link);
      return mtu
        ? { kind: 'broken', why: `the MTU of the SystemNetwork ${quote(name)} is now ${mtu}` }
        : health;
    },

    async remove(job, link, netns) {
      if (!job.state) return;
      const [driver, delegated] = delegate(job);
      await driver.remove(delegated, link, netns);
    },
  };
}
