// What the scenarios about Pods' attachments have in common.
import { readdirSync } from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import * as z from 'zod';
import { callUnary } from '../../src/kubelet/grpc.ts';
import { readIfThere } from '../../lab/cluster/daemon.ts';
import { NETWORKS } from '../../lab/cluster/pod.ts';
import { OWN_CONFIG } from '../../lab/cni-chain.ts';
import { until } from '../../lab/process.ts';
import { lastLine } from '../../src/engine/journal/file.ts';

export const JOURNAL = '/var/lib/patchbay/journal';

export const macvlan = (ipam, rest = {}) => ({ type: 'macvlan', master: 'sec0', ipam, ...rest });
export const pool = (range, rest = {}) => ({ type: 'whereabouts', range, ...rest });
export const STATIC = { type: 'static' };

/** The condition as one line, such as `False LinkNotFound: net1 ...`. */
export async function readiness(pod) {
  const condition = await pod.condition();
  return condition ? `${condition.status} ${condition.reason}: ${condition.message}` : 'unset';
}

export const statusNames = async (pod) => (await pod.networkStatus()).map((entry) => entry.interface);
export const eventLines = async (pod) =>
  (await pod.events()).map(({ reason, message }) => `${reason}: ${message}`).join('\n');

export async function claimsOf(cluster, pod) {
  const claims = await cluster.api.list('AddressClaim');
  return claims
    .filter(({ spec }) => spec.holders.some(({ podUid }) => podUid === pod.uid))
    .map(({ spec }) => spec.address)
    .sort();
}

/** The addresses that host-local has given out on one network. */
export function leasesOf(worker, network) {
  const folder = `/var/lib/cni/networks/${network}`;
  return worker.exists(folder)
    ? readdirSync(worker.path(folder))
        .filter((name) => /^[\da-f]+[.:]/.test(name))
        .sort()
    : [];
}

export function journalOf(worker) {
  const names = readdirSync(worker.path(JOURNAL)).filter((name) => name.endsWith('.json'));
  // The agent may remove a record after it was listed.
  const texts = names.map((name) => readIfThere(worker.path(`${JOURNAL}/${name}`)));
  return texts.filter(Boolean).map((text) => lastLine(text));
}

export const hasRecord = (pod) => journalOf(pod.worker).some(({ sandbox }) => sandbox.pod.uid === pod.uid);

/** A host link for a macvlan to sit on. */
export const makeParent = (worker, name) =>
  worker.sh(`ip link add ${name} up type veth peer name ${name}p; ip link set ${name}p up`);

const PROBE = `#!/bin/sh
config=$(cat)
tag=$(printf %s "$config" | sed -n 's/.*"tag":"\\([^"]*\\)".*/\\1/p')
printf '{"command":"%s","id":"%s","ifname":"%s","args":"%s","config":%s}\\n' \\
  "$CNI_COMMAND" "$CNI_CONTAINERID" "$CNI_IFNAME" "$CNI_ARGS" "$config" >> "/var/lib/probe/$tag.log"
[ ! -e "/var/lib/probe/$tag.$CNI_COMMAND" ] || . "/var/lib/probe/$tag.$CNI_COMMAND"
case "$CNI_COMMAND $config" in *'"prevResult":'*) ;; ADD*) echo '{}' ;; esac
`;

/** A third-party plugin that records its calls, and runs a script of the test's for a command. */
export function probe(worker, tag) {
  if (!worker.exists('/opt/cni/bin/probe')) worker.writeFile('/opt/cni/bin/probe', PROBE, 0o755);
  const file = (suffix) => `/var/lib/probe/${tag}.${suffix}`;
  worker.writeFile(file('log'), '');
  const calls = (command) =>
    worker
      .readFile(file('log'))
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line))
      .filter((call) => !command || call.command === command);
  return {
    plugin: { type: 'probe', tag },
    calls,
    on: (command, script) => worker.writeFile(file(command), script),
    fail: (command, msg, code = 100) =>
      worker.writeFile(file(command), `echo '${JSON.stringify({ code, msg })}'; exit 1`),
    recover: (command) => worker.remove(file(command)),
  };
}

/** Pings every 10 ms from before `work` until after it, and expects a reply to each. */
export async function expectNoLoss(pod, address, work, from) {
  const ping = pod.spawn(['ping', '-n', '-i0.01', ...(from ? ['-I', from] : []), address]);
  const replies = () =>
    [...ping.stdout.matchAll(/bytes from .* icmp_seq=(\d+)/g)].map(([, number]) => Number(number));
  try {
    await ping.printed('bytes from');
    await work();
    const enough = replies().length + 10;
    await until(`replies from ${address}`, () => replies().length >= enough);
  } finally {
    await ping.stop('SIGINT');
  }
  const gaps = replies()
    .toSorted((a, b) => a - b)
    .flatMap((number, at, all) =>
      at > 0 && number !== all[at - 1] + 1 ? `${all[at - 1]} to ${number}` : [],
    );
  expect(gaps).toEqual([]);
  expect(ping.stderr).toBe('');
}

/** Sets the cluster's settings for the running test, and waits until the agents have them. */
export async function useSettings(cluster, spec, listening = cluster.workers) {
  const heard = (wanted, workers = cluster.workers) =>
    expect
      .poll(() =>
        workers.map((worker) => JSON.parse(worker.readFile('/var/lib/patchbay/settings.json')).spec),
      )
      .toEqual(workers.map(() => wanted));
  onTestFinished(async () => {
    await cluster.restore();
    await cluster.api.delete('PatchbayConfig', 'default');
    await heard({});
  });
  await cluster.api.apply({ kind: 'PatchbayConfig', metadata: { name: 'default' }, spec });
  await heard(spec, listening);
}

/** A webhook that is late is skipped, some after 2 s. This gives each 15 s, and returns what takes that back. */
export async function extendWebhookTimeouts({ api }) {
  const undos = [];
  for (const kind of ['ValidatingWebhookConfiguration', 'MutatingWebhookConfiguration']) {
    const { webhooks } = await api.get(kind, 'patchbay-admission');
    const set = (seconds) => {
      const patch = webhooks.map(({ timeoutSeconds }, at) => ({
        op: 'replace',
        path: `/webhooks/${at}/timeoutSeconds`,
        value: seconds ?? timeoutSeconds,
      }));
      return api.patch(kind, 'patchbay-admission', patch, { type: 'json' });
    };
    await set(15);
    undos.push(() => set(undefined));
  }
  return async () => {
    for (const undo of undos) await undo();
  };
}

/**
 * Before 1.35, a kubelet fails for good a Pod that requires a label which it has not yet seen on its Node. Its watch of the
 * Node can come back a minute later than that of the Pods, after an earlier file stopped the API server.
 */
export async function untilKubeletsWatchNodes(cluster) {
  await using ns = await cluster.createNamespace();
  const setLabel = (node, value) =>
    cluster.api.patch('Node', node, { metadata: { labels: { witness: value } } });
  let count = 0;
  const admitsWitness = async (node) => {
    const spec = { nodeSelector: { witness: ns.name }, hostNetwork: true };
    const pod = await ns.createPod(`witness-${count++}`, { node, spec });
    await until(`the kubelet's answer to ${pod.key}`, async () => (await pod.object()).status.startTime);
    const { phase } = (await pod.object()).status;
    await pod.forceDelete();
    return phase !== 'Failed';
  };
  await Promise.all(
    cluster.workers.map(async ({ name }) => {
      await setLabel(name, ns.name);
      await until(`${name} to see its label`, () => admitsWitness(name), {
        timeout: 150_000,
        interval: 1000,
      });
      await setLabel(name, null);
    }),
  );
}

/** The affinity that admission would give a new Pod now, as JSON. Admission decides from caches that may lag. */
export async function placementOf(cluster, ns, networks) {
  const pod = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: 'dry-run', annotations: { [NETWORKS]: networks } },
    spec: { automountServiceAccountToken: false, containers: [{ name: 'main', image: 'none' }] },
  };
  const reply = await cluster.api.request('POST', `/api/v1/namespaces/${ns.name}/pods?dryRun=All`, pod);
  return JSON.stringify(JSON.parse(reply).spec.affinity ?? {});
}

/** The runtime's config on this worker, as the agent wrote it. */
export const ownConfig = (worker) => JSON.parse(worker.readFile(OWN_CONFIG));

async function loadedNetwork(worker) {
  const { info } = await callUnary({
    socket: worker.path('/run/containerd/containerd.sock'),
    method: '/runtime.v1.RuntimeService/Status',
    messages: 'message Request { bool verbose = 1; } message Reply { map<string, string> info = 2; }',
    request: { verbose: true },
    reply: z.any(),
  });
  const { Name: name, Plugins } = JSON.parse(info.cniconfig).Networks.at(-1).Config;
  return { name, types: Plugins.map(({ Network }) => Network.type) };
}

/** Waits until containerd has loaded a config of this name, with members of these types. */
export async function untilLoaded(worker, name, types) {
  await until(`${worker.name} to load its config`, async () => {
    expect(await loadedNetwork(worker)).toEqual({ name, types });
    return true;
  });
}

/** The worker's init starts it again. */
export function killService(worker, name) {
  const pid = readdirSync('/proc')
    .map(Number)
    .find((one) => readIfThere(`/proc/${one}/comm`) === `${name}\n` && worker.runs(one));
  if (!pid) throw new Error(`${worker.name} runs no ${name}`);
  process.kill(pid, 'SIGKILL');
}
