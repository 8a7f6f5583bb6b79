// What `doctor` makes of a survey. Pure.
import { kubeletUid, type Node } from '../../kube/core.ts';
import { keyOf } from '../../kube/resource.ts';
import { qualifiedName } from '../../model/attachment.ts';
import { VERSION } from '../../model/version.ts';
import { selects } from '../../kube/daemon-set.ts';
import { unreadiness } from '../../features/system-network/system-network.ts';
import { checkNad } from '../../validation/objects.ts';
import { rivalsAmong } from '../adopt/plan.ts';
import { agentStateOf, isReady, named, type Published } from '../cluster/agents.ts';
import { attachmentsOf, conditionOf, isOver } from '../cluster/attachments.ts';
import { describeUse, isNearlyFull, networkRows, useOfAll } from '../cluster/networks.ts';
import { counted } from '../output.ts';
import type { Survey } from './survey.ts';

export interface Check {
  readonly subject: string;
  readonly result: 'ok' | 'warning' | 'failure';
  readonly message: string;
}

type Flaw = Omit<Check, 'subject'>;

const LEAST_MINOR = 30;
/** Well over the Lease's duration, since this machine's clock may differ. */
const STALE_LEASE_MS = 120_000;

const failure = (message: string): Flaw => ({ result: 'failure', message });
const warning = (message: string): Flaw => ({ result: 'warning', message });

function checksOf(subject: string, flaws: readonly (Flaw | false | undefined | '')[], well: string): Check[] {
  const found = flaws.flatMap((flaw) => (flaw ? { subject, ...flaw } : []));
  return found.length > 0 ? found : [{ subject, result: 'ok', message: well }];
}

function installChecks(survey: Survey): Check[] {
  const { kubernetes, missingKinds, daemonSet, hasPolicy, admissionRefuses, leases, ownPods, takenAt } =
    survey;
  const leader = leases.find(
    ({ spec }) => spec?.holderIdentity && takenAt - Date.parse(spec.renewTime ?? '') < STALE_LEASE_MS,
  );
  const replicas = ownPods.filter(
    ({ metadata }) => metadata.labels?.['app.kubernetes.io/name'] === 'patchbay-controller',
  );
  const tooOld = Number(kubernetes.split('.')[1]) < LEAST_MINOR;
  const unready = replicas.filter((pod) => !isReady(pod) && !pod.metadata.deletionTimestamp);
  return [
    ...checksOf(
      'Kubernetes',
      [tooOld && failure(`${kubernetes} is older than 1.${LEAST_MINOR}`)],
      kubernetes,
    ),
    ...checksOf(
      'CRDs',
      [
        missingKinds.length > 0 &&
          failure(`${missingKinds.join(', ')} missing; apply "patchbay manifests --crds"`),
      ],
      'all are served',
    ),
    ...checksOf(
      'Controller',
      [
        !leader && failure("no replica leads, so dead nodes' addresses are not reclaimed"),
        ...unready.map(({ metadata }) => warning(`${keyOf(metadata)} is not ready; see its log`)),
      ],
      `${leader?.spec?.holderIdentity} leads`,
    ),
    ...checksOf(
      'Admission',
      [
        admissionRefuses === false &&
          warning('a broken network is admitted; see whether the API server reaches the nodes on TCP 9643'),
        admissionRefuses === undefined && warning('not tried, since a dry run of a NAD was not allowed'),
        daemonSet &&
          hasPolicy === false &&
          warning("the agents' admission policy is missing, so each can write for any node"),
      ],
      'a broken network is refused',
    ),
  ];
}

function nodeFlaws(
  survey: Survey,
  node: Node,
  published: Published | undefined,
): (Flaw | false | undefined | '')[] {
  const { name } = node.metadata;
  const pods = survey.ownPods.filter(
    ({ metadata }) => metadata.labels?.['app.kubernetes.io/name'] === 'patchbay-agent',
  );
  const state = agentStateOf(name, pods, published);
  if (state === 'Absent') {
    const excluded = survey.daemonSet && !selects(survey.daemonSet, node);
    return [
      excluded
        ? warning(`it has not been switched over; "patchbay adopt ${name}" does that`)
        : failure('it has no agent'),
    ];
  }
  const { agent, owedTeardowns = [], overlay, systemNetworks = [] } = published?.status ?? {};
  const logs = pods
    .filter(({ spec }) => spec.nodeName === name)
    .map(({ metadata }) => `kubectl logs -n ${metadata.namespace} ${metadata.name}`);
  return [
    !isReady(node) && failure('the Node is not Ready'),
    state === 'NotReady' && failure(`its agent is not ready; see ${logs[0]}`),
    state === 'Ready' &&
      !agent &&
      failure(`its agent has published nothing, and may not reach the API server; see ${logs[0]}`),
    agent?.problem && failure(agent.problem),
    agent &&
      agent.version !== VERSION &&
      warning(`its agent is ${agent.version}, and this command ${VERSION}`),
    ...owedTeardowns.map((owed) =>
      warning(`the teardown of ${owed.pod} ${owed.interface} is owed: ${owed.cause}`),
    ),
    overlay?.error && failure(`overlay: ${overlay.error}`),
    overlay?.unreachablePeers?.[0] &&
      warning(`overlay: no handshake with ${overlay.unreachablePeers.join(', ')}; check the UDP port`),
    ...systemNetworks.map(
      ({ name: network, problem }) => problem && warning(`SystemNetwork ${network}: ${problem.message}`),
    ),
  ];
}

function nodeChecks(survey: Survey): Check[] {
  const published = named(survey.published);
  return survey.nodes.flatMap((node) => {
    const own = published.get(node.metadata.name);
    const { version, mode, primaryNetwork, pod } = own?.status.agent ?? {};
    const well = `agent ${version}${pod ? '' : ' (a process)'}, ${primaryNetwork ? `primary network ${primaryNetwork}` : mode}`;
    return checksOf(`Node ${node.metadata.name}`, nodeFlaws(survey, node, own), well);
  });
}

function networkChecks({ nads, claims, pages, systemNetworks, config }: Survey): Check[] {
  const written = nads.flatMap((nad) =>
    checkNad(nad, nad.metadata.namespace ?? '', config?.spec).map(({ message }) =>
      warning(`${keyOf(nad.metadata)}: ${message}`),
    ),
  );
  const full = networkRows(nads, [], useOfAll(claims, pages)).flatMap((row) =>
    row.pools
      .filter(isNearlyFull)
      .map((pool) =>
        warning(`${qualifiedName(row)}: ${describeUse(pool)} addresses of ${pool.range} are in use`),
      ),
  );
  const system = systemNetworks.map((network) => {
    const why = unreadiness(network);
    return why && warning(`SystemNetwork ${network.metadata.name}: ${why}`);
  });
  return checksOf(
    'Networks',
    [...written, ...full, ...system],
    `${counted(nads.length, 'network')}, none broken or nearly full`,
  );
}

function podChecks({ pods, claims, hasWhereabouts, daemonSet }: Survey): Check[] {
  const running = pods.filter((pod) => !isOver(pod));
  const lacking = running.filter(
    (pod) =>
      (conditionOf(pod)?.status ?? 'True') !== 'True' || attachmentsOf(pod).some(({ ready }) => !ready),
  );
  const uids = new Set(running.map(kubeletUid));
  const stuck = claims.flatMap(({ spec }) =>
    spec.holders
      .filter(({ podUid }) => podUid && !uids.has(podUid))
      .map(({ pod, node }) =>
        warning(
          `${spec.address} is held for ${pod} on ${node}, which is gone; if that lasts, see "patchbay release"`,
        ),
      ),
  );
  const shared =
    "Whereabouts' CRDs are installed, so each address is entered there too; delete them once every node has switched";
  return [
    ...checksOf(
      'Pods',
      lacking.map(({ metadata }) =>
        warning(`${keyOf(metadata)} lacks a network; see "patchbay explain ${keyOf(metadata)}"`),
      ),
      'each has what it asks for',
    ),
    ...checksOf('Addresses', stuck, `${counted(claims.length, 'claim')}, none stuck`),
    ...checksOf(
      'Multus stack',
      [...(daemonSet ? rivalsAmong(pods).map(warning) : []), hasWhereabouts && warning(shared)],
      'nothing of it is in the way',
    ),
  ];
}

export function runChecks(survey: Survey): Check[] {
  return [installChecks, nodeChecks, networkChecks, podChecks].flatMap((checks) => checks(survey));
}
