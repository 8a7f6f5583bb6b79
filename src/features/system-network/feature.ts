import type { Feature } from '../../kinds/custom-resource.ts';
import { NodeStatus } from './report.ts';
import { SystemNetworkSettings } from './settings.ts';
import { SYSTEM_NETWORKS, SystemNetworkBody } from './system-network.ts';

const ready = '.status.conditions[?(@.type=="Ready")]';

export const systemNetworkFeature: Feature = {
  crds: [
    {
      resource: SYSTEM_NETWORKS,
      scope: 'Cluster',
      body: SystemNetworkBody,
      description: 'A network on which each selected node has an interface and an address.',
      statusSubresource: true,
      columns: [
        { name: 'Type', type: 'string', jsonPath: '.spec.type' },
        { name: 'Range', type: 'string', jsonPath: '.spec.ipam.range' },
        { name: 'Wanted', type: 'integer', jsonPath: '.status.wanted' },
        { name: 'Ready', type: 'integer', jsonPath: '.status.ready' },
        { name: 'Reason', type: 'string', jsonPath: `${ready}.reason` },
        { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
        { name: 'Message', type: 'string', jsonPath: `${ready}.message`, priority: 1 },
      ],
    },
  ],
  settings: SystemNetworkSettings,
  nodeStatus: NodeStatus,
};
