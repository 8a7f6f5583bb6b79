import { expect, test } from 'vitest';
import { planAdoption } from './plan.ts';

const config = { type: 'macvlan', ipam: { type: 'whereabouts', range: '192.0.2.0/24' } };
const nad = { metadata: { namespace: 'shop', name: 'blue' }, spec: { config: JSON.stringify(config) } };
const annotations = {
  'k8s.v1.cni.cncf.io/networks': 'blue',
  'k8s.v1.cni.cncf.io/network-status': JSON.stringify([
    { name: 'shop/blue', interface: 'net1', ips: ['192.0.2.7'] },
  ]),
};
const pod = {
  metadata: { namespace: 'shop', name: 'web-0', uid: 'new', annotations },
  spec: { nodeName: 'w1' },
  status: { phase: 'Running', podIP: '10.0.0.2' },
};
const holder = (name, podUid) => ({ node: 'w1', id: podUid, interface: 'net1', pod: `shop/${name}`, podUid });
const keeper = (name) => ({
  kind: 'StatefulSet',
  namespace: 'shop',
  name: 'web',
  member: `${name} shop/blue net1`,
});

test.for([
  { owner: 'the Pod itself', holders: [holder('web-0', 'new')], action: 'adopt' },
  { owner: 'its own keeper', holders: [], keeper: keeper('web-0'), action: 'adopt' },
  { owner: 'a Pod that is gone', holders: [holder('other', 'old')], action: 'problem' },
  { owner: 'an earlier Pod of its name', holders: [holder('web-0', 'old')], action: 'problem' },
  { owner: "another Pod's keeper", holders: [], keeper: keeper('web-1'), action: 'problem' },
])('an address that is claimed by $owner: $action', ({ holders, keeper: kept, action }) => {
  const claims = [
    { metadata: {}, spec: { address: '192.0.2.7', network: 'shop/blue', holders, keeper: kept } },
  ];
  expect(planAdoption({ pods: [pod], nads: [nad], claims, ipPools: [] }, ['w1']).steps).toMatchObject([
    { action },
  ]);
});
