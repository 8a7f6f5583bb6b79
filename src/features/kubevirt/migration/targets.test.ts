import { expect, test } from 'vitest';
import { possibleTargets } from './targets.ts';

const node = (name, labels = {}, spec = {}) => ({
  metadata: { name, labels: { 'kubevirt.io/schedulable': 'true', ...labels } },
  spec,
});
const NODES = [
  node('source'),
  node('east', { zone: 'east' }),
  node('west', { zone: 'west' }),
  node('cordoned', {}, { unschedulable: true }),
  node('tainted', {}, { taints: [{ key: 'gpu', effect: 'NoSchedule' }] }),
  node('no-vms', { 'kubevirt.io/schedulable': 'false' }),
];
const affinity = (...nodeSelectorTerms) => ({
  affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
});

test.for([
  [{}, {}, ['east', 'west']],
  [{ tolerations: [{ key: 'gpu' }] }, {}, ['east', 'west', 'tainted']],
  [{}, { addedNodeSelector: { zone: 'west' } }, ['west']],
  [{ nodeSelector: { zone: 'east' } }, { addedNodeSelector: { zone: 'west' } }, ['east']],
  [affinity({ matchExpressions: [{ key: 'zone', operator: 'NotIn', values: ['east'] }] }), {}, ['west']],
  [affinity({ matchFields: [{ key: 'metadata.name', operator: 'In', values: ['east'] }] }), {}, ['east']],
])('a VM with %j and a migration with %j can go to %j', ([spec, migration, names]) => {
  const targets = possibleTargets(
    NODES,
    { spec, status: { nodeName: 'source' } },
    { spec: migration },
    'kubevirt.io/schedulable',
  );
  expect(targets.map(({ metadata }) => metadata.name)).toEqual(names);
});
