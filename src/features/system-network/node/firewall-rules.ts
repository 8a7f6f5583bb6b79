// The rules that keep Pods from reaching a system network through their node. Pure.
//
// They name no Pod range and no link of the primary network: whatever the node would forward is dropped. A granted
// Pod has a link of its own, whose packets the node's hooks never see. No rule drops by address alone before the
// input hook, since br_netfilter shows the hooks bridged frames too, such as those of a parent that is a bridge.
import { cidrOf } from '../../../linux/addresses.ts';
import {
  accept,
  arpRequestFor,
  ctDirectionReply,
  ctOriginalDaddr,
  ctStatusDnat,
  daddr,
  drop,
  iifname,
  oifname,
  saddrNotLocal,
} from '../../../linux/nftables/rules.ts';
import type { Chain, Table } from '../../../linux/nftables/tables.ts';
import { namesOf } from './naming.ts';

/** IPVS translates a Service's address in the input hook, at priority 99. */
const AFTER_IPVS = 200;
/** Masquerading, at priority 100, makes a Pod's packet look like the node's. */
const BEFORE_SNAT = 0;

/** `addresses` are the node's own on the network, with their prefix lengths. */
export function tablesOf(network: string, addresses: readonly string[]): Table[] {
  const { interface: link, table: name } = namesOf(network);
  const subnets = addresses.map(cidrOf);
  const own = subnets.map(({ family, value }) => ({ family, value }));
  const forward: Chain = {
    name: 'forward',
    hook: 'forward',
    priority: 0,
    rules: [
      [oifname(link), drop],
      [iifname(link), drop],
      // A NodePort or a hostPort on the node's address.
      ...own.map((ip) => [ctStatusDnat, ctOriginalDaddr(ip), drop]),
    ],
  };
  const input: Chain = {
    name: 'input',
    hook: 'input',
    priority: AFTER_IPVS,
    rules: [
      [iifname(link), accept],
      [iifname('lo'), accept],
      [ctDirectionReply, accept],
      ...own.flatMap((ip) => [
        [daddr(ip), drop],
        [ctOriginalDaddr(ip), drop],
      ]),
    ],
  };
  // IPVS sends a Pod's packet on without passing the forward hook.
  const postrouting: Chain = {
    name: 'postrouting',
    hook: 'postrouting',
    priority: BEFORE_SNAT,
    rules: subnets.map((subnet) => [oifname(link), daddr(subnet), saddrNotLocal, drop]),
  };
  // Linux answers ARP for any of its addresses on any link. Another card on the wire would draw the traffic to itself,
  // where the input chain drops it.
  const arp: Chain = {
    name: 'input',
    hook: 'arpInput',
    priority: 0,
    rules: [
      [iifname(link), accept],
      ...own.filter(({ family }) => family === 4).map((ip) => [arpRequestFor(ip), drop]),
    ],
  };
  return [
    { family: 'inet', name, chains: [forward, input, postrouting] },
    { family: 'arp', name, chains: [arp] },
  ];
}
