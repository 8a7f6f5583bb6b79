// Kills the agent after each step of an operation in turn, until the operation finishes with no step left to kill at.
import { describe, test } from 'vitest';
import { useCluster, useNamespace } from '../../lab/fixture.ts';
import { until } from '../../lab/process.ts';
import { createNetworks, inconsistencies } from './consistency.ts';
import { journalOf, macvlan, pool } from './steps.ts';

const cluster = useCluster();
const ns = useNamespace(cluster);
const unscheduled = useNamespace(cluster);

// The agent logs each step's end at once. This counts those lines down from the number in a file.
const COUNTDOWN = '/tmp/countdown';
const KILLER = `
const fs = require('node:fs');
const write = fs.writeSync;
fs.writeSync = (fd, line, ...rest) => {
  const written = write(fd, line, ...rest);
  if (fd === 2 && String(line).includes('"step done"') && !String(line).includes('"step":"check"') && fs.existsSync('${COUNTDOWN}')) {
    const left = Number(fs.readFileSync('${COUNTDOWN}', 'utf8')) - 1;
    if (left > 0) fs.writeFileSync('${COUNTDOWN}', String(left));
    else fs.unlinkSync('${COUNTDOWN}'), process.kill(process.pid, 'SIGKILL');
  }
  return written;
};`;

async function crashAtEveryStep(expect, worker, { name, prepare, act, leftovers = () => [] }) {
  const start = () =>
    worker.agent.runAsProcess({
      args: ['--log-level=debug'],
      env: { NODE_OPTIONS: '--require /tmp/killer.cjs' },
    });
  const problems = () =>
    inconsistencies(cluster, ns, [worker])
      .then((found) => [...found, ...leftovers()])
      .catch((error) => [error.message]);
  worker.writeFile('/tmp/killer.cjs', KILLER);
  await start();
  for (let step = 1; ; step++) {
    await prepare();
    await expect.poll(problems).toEqual([]);
    worker.writeFile(COUNTDOWN, String(step));
    const killed = () => !worker.exists(COUNTDOWN);
    await act(killed);
    await expect.poll(async () => (killed() ? [] : problems())).toEqual([]);
    if (!killed()) {
      worker.remove(COUNTDOWN);
      console.info(`${name}: killed at each of ${step - 1} steps`);
      return step - 1;
    }
    await start();
    await expect.poll(problems, { message: `${name}, killed after step ${step}` }).toEqual([]);
  }
}

const entry = (name, link, rest = {}) => ({ name, interface: link, ...rest });
const at = (last) => ({ ips: [`198.19.0.${last}`] });
const ALL = [entry('pooled', 'a'), entry('faults-local', 'b'), entry('executed', 'c')];
const STEERED = { mac: '02:00:00:00:00:0a', 'default-route': ['198.19.0.1'] };

const edit = (name, before, after) => (pod) => ({
  name,
  prepare: () => pod.setNetworks(before),
  act: () => pod.setNetworks(after),
});

/** A replug whose second plugin is not installed, so that the old interface has to come back. */
const rollback = (pod) => {
  const working = () => pod.setNetworks([entry('pooled', 'a')]);
  const act = async (killed) => {
    await pod.setNetworks([entry('doomed', 'a')]);
    await until(
      'the change to fail',
      async () => killed() || (await pod.condition()).reason === 'PluginFailed',
    );
    await working();
  };
  return { name: 'rollback', prepare: working, act };
};

const repair = (pod) => ({
  name: 'repair',
  prepare: () => pod.setNetworks([entry('pooled', 'a')]),
  act: () => pod.sh('ip link del dev a'),
});

/** A runtime's ADD and DEL, of which each is answered even though the agent dies under it. */
const startAndStop = async ({ worker }) => {
  const { name, uid } = await unscheduled.createPod('brief', {
    node: null,
    networks: [entry(`${ns.name}/pooled`, 'a')],
    spec: { schedulerName: 'none' },
  });
  const CNI_ARGS = `K8S_POD_NAMESPACE=${unscheduled.name};K8S_POD_NAME=${name};K8S_POD_UID=${uid}`;
  const stdin = '{"cniVersion":"1.0.0","name":"patchbay","type":"patchbay"}';
  let round = 0;
  const act = async () => {
    const id = `brief${round++}`;
    const env = { CNI_CONTAINERID: id, CNI_NETNS: `/run/netns/${id}`, CNI_IFNAME: 'eth0', CNI_ARGS };
    await worker.sh(`ip netns add ${id}; CNI_COMMAND=ADD /opt/cni/bin/patchbay || :`, { env, stdin });
    await worker.sh(`CNI_COMMAND=DEL /opt/cni/bin/patchbay; ip netns del ${id}`, { env, stdin });
  };
  const leftovers = () => journalOf(worker).filter(({ key }) => key.startsWith('brief'));
  return { name: 'ADD and DEL', prepare: () => {}, act, leftovers };
};

const OPERATIONS = {
  w1: [edit('add', [], ALL), edit('remove', ALL, []), repair],
  w2: [
    edit(
      'swap in place',
      [entry('pooled', 'a', at(10)), entry('pooled', 'b', at(11))],
      [entry('pooled', 'a', { ...at(11), ...STEERED }), entry('pooled', 'b', at(10))],
    ),
    startAndStop,
  ],
  w3: [edit('replug', [entry('faults-local', 'a')], [entry('executed', 'a')]), rollback],
};

describe.concurrent(
  'an agent that is killed at any step leaves nothing inconsistent',
  { timeout: 600_000 },
  () => {
    test.for(Object.keys(OPERATIONS))('of the operations on %s', async (node, { expect }) => {
      await createNetworks(ns);
      await ns.nad('doomed', { plugins: [macvlan(pool('198.19.3.0/24')), { type: 'absent' }] });
      const pod = await ns.startPod(node, { node });
      for (const operation of OPERATIONS[node]) {
        expect(await crashAtEveryStep(expect, pod.worker, await operation(pod))).toBeGreaterThan(5);
      }
    });
  },
);
