import { expect, test } from 'vitest';
import { NODES } from './core.ts';
import { DAEMON_SETS, uninstallReason } from './daemon-set.ts';

const metadata = { name: 'w1', uid: 'u', resourceVersion: '1', labels: { zone: 'a' } };
const pod = { metadata: { ownerReferences: [{ kind: 'DaemonSet', name: 'patchbay-agent' }] } };
const inZone = (zone) => ({
  nodeAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: {
      nodeSelectorTerms: [{ matchExpressions: [{ key: 'zone', operator: 'In', values: [zone] }] }],
    },
  },
});
const GPU = { key: 'gpu', value: 'big', effect: 'NoExecute' };
const UNTOLERATED = "it does not tolerate this node's taint gpu";

test.for([
  [{ affinity: inZone('a') }, [], undefined],
  [{ affinity: inZone('b') }, [], 'its affinity excludes this node'],
  [{ nodeSelector: { zone: 'b' } }, [], 'its DaemonSet no longer selects this node'],
  [{ tolerations: [{ operator: 'Exists' }] }, [GPU], undefined],
  [{ tolerations: [GPU] }, [GPU], undefined],
  [{ tolerations: [{ ...GPU, value: 'small' }] }, [GPU], UNTOLERATED],
  [{ tolerations: [{ ...GPU, effect: 'NoSchedule' }] }, [GPU], UNTOLERATED],
  [{}, [{ ...GPU, effect: 'PreferNoSchedule' }], undefined],
  [{}, [{ key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' }], undefined],
])(
  'an agent placed by %j, on a node with the taints %j, is the last because: %s',
  async ([spec, taints, reason]) => {
    const set = DAEMON_SETS.schema.parse({ metadata, spec: { template: { spec } } });
    const node = NODES.schema.parse({ metadata, spec: { taints } });
    expect(await uninstallReason({ get: () => Promise.resolve(set) }, pod, node)).toBe(reason);
  },
);
