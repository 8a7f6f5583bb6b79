// Plays a node's part for the controller's tests. pod.test.ts has the real agent and real VFs.
import { onTestFinished } from 'vitest';
import { until } from '../../lab/process.ts';
import { VFS } from './cloud.ts';

const WAIT = { timeout: 90_000, interval: 100 };
let count = 0;

export class Attachment {
  name = `pod-${++count}`;

  constructor(cloud, ns) {
    this.cloud = cloud;
    this.api = cloud.cluster.api;
    this.ns = ns;
    this.key = `${ns.name}/${this.name}`;
  }

  object = () => this.api.get('NeutronPort', this.key);
  status = async () => (await this.object())?.status;
  condition = async () => (await this.status())?.conditions?.[0];
  events = () =>
    this.api.list('Event', { namespace: this.ns.name, fieldSelector: `involvedObject.name=${this.name}` });
  port = async () => this.cloud.port((await this.status()).portId);

  /** Waits for the reason, and gives the message. */
  async expectReason(reason) {
    const reached = async () => {
      const condition = await this.condition();
      if (condition?.reason !== reason) throw new Error(JSON.stringify(condition));
      return condition.message;
    };
    return until(`the reason ${reason}`, reached, WAIT);
  }

  /** Shows the VF to Neutron's agent and publishes it, as a node does once the VF has the lease. */
  async plug(index, { kernel = false, switchdev = false } = {}) {
    const lease = await until('a lease', async () => (await this.status())?.lease, WAIT);
    this.cloud.openstack.nic.show({ address: VFS[index], mac: lease.mac, net: kernel ? [] : undefined });
    const device = {
      pciSlot: VFS[index],
      pciVendorInfo: '8086:10ca',
      physicalNetwork: 'physnet1',
      kernel,
      switchdev,
    };
    await this.api.patch('NeutronPort', this.key, { spec: { device } });
  }

  unplug = () => this.api.patch('NeutronPort', this.key, { spec: { device: null } });

  async remove() {
    if (await this.object()) await this.unplug();
    await this.api.delete('NeutronPort', this.key);
    await until('the NeutronPort to go', async () => !(await this.object()), WAIT);
  }
}

/** A Pod and its NeutronPort, which goes with the test. */
export async function attach(cloud, ns, request, { node = 'w1', spec } = {}) {
  const attachment = new Attachment(cloud, ns);
  const { name } = attachment;
  const pod = await ns.createPod(name, { node, spec: { terminationGracePeriodSeconds: 0 } });
  await ns.apply({
    kind: 'NeutronPort',
    metadata: { name, labels: { 'patchbay.dev/node': node } },
    spec: { pod: { name, uid: pod.uid }, interface: 'net1', nodeName: node, request, ...spec },
  });
  onTestFinished(async () => {
    cloud.openstack.nic.reset();
    await attachment.remove();
    await pod.forceDelete();
  });
  return attachment;
}
