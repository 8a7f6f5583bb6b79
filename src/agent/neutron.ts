import { readFileSync } from 'node:fs';
import { SriovSettings } from '../features/sriov/feature.ts';
import { inPool } from '../features/sriov/pool.ts';
import { parsePciAddress, PciBus, type VirtualFunction } from '../linux/pci.ts';
import type { Attachment } from '../model/attachment.ts';
import { Fault } from '../model/fault.ts';
import type { Sandboxes } from '../model/record.ts';
import { portUsersIn } from '../features/neutron/node/port-users.ts';
import { NodePorts } from '../features/neutron/node/node-ports.ts';
import { memberOf } from '../features/neutron/node/request.ts';
import { neutronSource } from '../features/neutron/node/source.ts';
import { NeutronSettings } from '../features/neutron/settings.ts';
import type { AgentContext, Capability } from './capability.ts';

function vendorInfo(address: string): string {
  const id = (file: string): string =>
    readFileSync(`/sys/bus/pci/devices/${address}/${file}`, 'utf8').trim().slice(2);
  return `${id('vendor')}:${id('device')}`;
}

export function neutronCapability({ kube, log, signal, settings, options }: AgentContext): Capability {
  let sandboxes: Sandboxes | undefined;
  let watching: NodePorts | undefined;

  function ports(): NodePorts {
    if (!sandboxes) throw new Fault('InternalError', 'the journal is not loaded yet');
    return (watching ??= new NodePorts({
      kube,
      log,
      signal,
      nodeName: options.nodeName,
      sandboxes,
      vendorInfo,
    }));
  }

  function candidates(attachment: Attachment): VirtualFunction[] {
    const vfs = new PciBus().physicalFunctions().flatMap((pf) => pf.vfs);
    const { device } = attachment;
    if (device) return vfs.filter(({ address }) => address === parsePciAddress(device.id));
    const named = memberOf(attachment)?.['pool'];
    const pool = settings.read(SriovSettings).sriov?.pools?.find(({ name }) => name === named);
    return pool ? vfs.filter((vf) => inPool(pool, vf)) : [];
  }

  return {
    sources: [neutronSource({ settings, ports, candidates })],
    remarks: (record) => watching?.remarks(record) ?? [],
    start(loaded) {
      sandboxes = loaded;
      // Where Neutron is set up, an earlier run may have left objects that no record names.
      const watchIfUsed = (): void => {
        if (settings.read(NeutronSettings.catch({})).neutron) ports();
      };
      settings.onChange(watchIfUsed);
      watchIfUsed();
      if ([...loaded.records()].some((record) => portUsersIn(record).length > 0)) ports();
    },
  };
}
