// What the agent's Pod must reach on its node without a mount.
import { expect, onTestFinished, test } from 'vitest';
import { useCluster, useNamespace } from '../../lab/fixture.ts';
import { macvlan } from './steps.ts';

const cluster = useCluster();
const ns = useNamespace(cluster);
const worker = cluster.worker('w1');

test("a network namespace that is mounted in the runtime's own state folder is served", async () => {
  const netns = '/var/run/elsewhere/sandbox';
  await worker.sh(`mkdir -p /run/elsewhere; touch ${netns}; unshare --net=${netns} true`);
  onTestFinished(() => worker.sh(`umount ${netns}; rm -r /run/elsewhere`));
  const config = { cniVersion: '1.0.0', name: 'far', ...macvlan(), type: 'patchbay', driver: 'macvlan' };
  await ns.nad('far', config);
  const cni = (verb) =>
    worker.attempt(['/opt/cni/bin/patchbay'], {
      stdin: JSON.stringify(config),
      env: { CNI_COMMAND: verb, CNI_CONTAINERID: 'far', CNI_NETNS: netns, CNI_IFNAME: 'net1' },
    });
  const links = () => worker.sh(`nsenter --net=${netns} ip -br link`);

  expect(await cni('ADD')).toMatchObject({ code: 0 });
  expect(await links()).toContain('net1');
  expect(await cni('DEL')).toMatchObject({ code: 0 });
  expect(await links()).not.toContain('net1');
});
