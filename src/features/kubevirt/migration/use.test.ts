import { expect, test } from 'vitest';
import { FORMER_ANNOTATION, othersNetwork, SET_ANNOTATION, whyHandsOff } from './use.ts';

const install = (network, former?, set?) => ({
  metadata: { annotations: { [FORMER_ANNOTATION]: former, [SET_ANNOTATION]: set } },
  spec: { configuration: { migrations: { network } } },
});

test.for([
  ['unset', install(undefined), ''],
  ["another's", install('theirs'), 'theirs'],
  ["one of Patchbay's NADs, named by hand", install('patchbay-a'), 'patchbay-a'],
  ["Patchbay's", install('patchbay-a', '', 'patchbay-a'), ''],
  ["Patchbay's, over another's", install('patchbay-a', 'theirs', 'patchbay-a'), 'theirs'],
  ["Patchbay's, then edited by hand", install('patchbay-b', '', 'patchbay-a'), 'patchbay-b'],
  ["release 0.1.0's", install('patchbay-a', 'theirs'), 'theirs'],
  ["release 0.1.0's, then edited by hand", install('newer', 'theirs'), 'newer'],
])("a network that is %s is set by default only if it is nobody else's", ([, object, others]) => {
  expect(othersNetwork(object)).toBe(others);
  expect(whyHandsOff(object, {}) ?? '').toBe(
    others && `someone else set its migrations.network to "${others}"`,
  );
  expect(whyHandsOff(object, { configureKubeVirt: true })).toBeUndefined();
  expect(whyHandsOff(object, { configureKubeVirt: false })).toContain('is false');
});
