import { expect, test } from 'vitest';
import { CHECK_PREFIX } from './report.ts';
import { answerPathChecks } from './path-checks.ts';

test('a request that is on the Node before the feature has loaded is answered', async () => {
  const node = { metadata: { name: 'w1', annotations: { [`${CHECK_PREFIX}1`]: 'w2' } } };
  let published;
  answerPathChecks({
    nodeName: 'w1',
    kube: { get: () => Promise.reject(new Error('connection refused')) },
    nodes: { list: () => [node], onChange() {} },
    publish: (checks) => (published = checks),
  });
  await expect.poll(() => published).toEqual([{ id: '1', problem: 'connection refused' }]);
});
