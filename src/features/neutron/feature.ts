import type { Feature } from '../../kinds/custom-resource.ts';
import { NEUTRON_PORTS, NeutronPortBody } from './neutron-port.ts';
import { NeutronSettings } from './settings.ts';

export const neutronFeature: Feature = {
  crds: [
    {
      resource: NEUTRON_PORTS,
      scope: 'Namespaced',
      body: NeutronPortBody,
      description: "The OpenStack Neutron port behind one of a Pod's interfaces. Written by Patchbay.",
      statusSubresource: true,
      columns: [
        { name: 'Pod', type: 'string', jsonPath: '.spec.pod.name' },
        { name: 'Interface', type: 'string', jsonPath: '.spec.interface' },
        { name: 'Address', type: 'string', jsonPath: '.status.lease.ips[0].address' },
        { name: 'Status', type: 'string', jsonPath: '.status.state' },
        { name: 'Reason', type: 'string', jsonPath: '.status.conditions[0].reason' },
        { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
        { name: 'Node', type: 'string', jsonPath: '.spec.nodeName', priority: 1 },
        { name: 'Port', type: 'string', jsonPath: '.status.portId', priority: 1 },
        { name: 'MAC', type: 'string', jsonPath: '.status.lease.mac', priority: 1 },
        { name: 'VLAN', type: 'integer', jsonPath: '.status.lease.vlan', priority: 1 },
        { name: 'VF', type: 'string', jsonPath: '.spec.device.pciSlot', priority: 1 },
      ],
    },
  ],
  settings: NeutronSettings,
};
