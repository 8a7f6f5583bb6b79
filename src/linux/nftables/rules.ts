// The parts of a rule, named as `nft` names them. A match loads a value into a register and compares that.
import { bitsOf, type Cidr, type Family, type Ip, ipToBytes, networkOf } from '../../model/ip.ts';
import { attribute, type AttributeList, joined } from '../codec.ts';
import { u32be } from './batch.ts';

/** One or more encoded expressions. */
export type Statement = Buffer;

const NFTA_LIST_ELEM = 1;
const NFTA_EXPR = { NAME: 1, DATA: 2 } as const;
const NFTA_DATA = { VALUE: 1, VERDICT: 2 } as const;
const NFTA_VERDICT_CODE = 1;
const NFT_REG = { VERDICT: 0, VALUE: 1 } as const;
const NFT_CMP = { EQ: 0, NEQ: 1 } as const;
const NFT_META = { IIFNAME: 6, OIFNAME: 7, NFPROTO: 15 } as const;
const NFT_CT = { DIRECTION: 1, STATUS: 2, DST_IP: 20, DST_IP6: 22 } as const;
const IP_CT_DIR = { ORIGINAL: 0, REPLY: 1 } as const;
const IPS_DST_NAT = 0x20;
const NFT_PAYLOAD_NETWORK_HEADER = 1;
const NFT_FIB_RESULT_ADDRTYPE = 3;
const NFTA_FIB_F_SADDR = 1;
const RTN_LOCAL = 2;
const NFPROTO = { 4: 2, 6: 10 } as const;
const DESTINATION_OFFSET = { 4: 16, 6: 24, arp: 24 } as const;
const ARP_OPERATION_OFFSET = 6;
const ARPOP_REQUEST = 1;
const IFNAMSIZ = 16;

/** Each kind of expression numbers its attributes from 1, in the order of its enum in nf_tables.h. */
function expression(name: string, ...fields: readonly (number | Uint8Array | AttributeList)[]): Statement {
  const data = fields.map((field, at) => {
    if (typeof field === 'number') return u32be(at + 1, field);
    return field instanceof Uint8Array ? attribute.bytes(at + 1, field) : attribute.nested(at + 1, field);
  });
  return attribute.nested(NFTA_LIST_ELEM, [
    attribute.string(NFTA_EXPR.NAME, name),
    attribute.nested(NFTA_EXPR.DATA, data),
  ]);
}

const data = (value: Uint8Array): AttributeList => [attribute.bytes(NFTA_DATA.VALUE, value)];
const hostOrder = (value: number): Uint8Array => new Uint8Array(Uint32Array.of(value).buffer);

const equals = (value: Uint8Array): Statement => expression('cmp', NFT_REG.VALUE, NFT_CMP.EQ, data(value));
const differs = (value: Uint8Array): Statement => expression('cmp', NFT_REG.VALUE, NFT_CMP.NEQ, data(value));
const masked = (mask: Uint8Array): Statement =>
  expression('bitwise', NFT_REG.VALUE, NFT_REG.VALUE, mask.length, data(mask), data(mask.map(() => 0)));
const meta = (key: number): Statement => expression('meta', NFT_REG.VALUE, key);
const header = (offset: number, length: number): Statement =>
  expression('payload', NFT_REG.VALUE, NFT_PAYLOAD_NETWORK_HEADER, offset, length);
const ofFamily = (family: Family): Statement =>
  joined([meta(NFT_META.NFPROTO), equals(Uint8Array.of(NFPROTO[family]))]);

function linkName(name: string): Buffer {
  const padded = Buffer.alloc(IFNAMSIZ);
  padded.write(name);
  return padded;
}

export const iifname = (name: string): Statement => joined([meta(NFT_META.IIFNAME), equals(linkName(name))]);
export const oifname = (name: string): Statement => joined([meta(NFT_META.OIFNAME), equals(linkName(name))]);

/** `ip daddr` or `ip6 daddr`, for a table of the family `inet`. */
export function daddr(destination: Ip | Cidr): Statement {
  const { family } = destination;
  const bits = bitsOf(family);
  const cidr = { prefix: bits, ...destination };
  const mask = networkOf({ ...cidr, value: (1n << BigInt(bits)) - 1n });
  return joined([
    ofFamily(family),
    header(DESTINATION_OFFSET[family], bits / 8),
    cidr.prefix < bits ? masked(ipToBytes(mask)) : undefined,
    equals(ipToBytes(networkOf(cidr))),
  ]);
}

/** `arp operation request arp daddr ip`: the IPv4 address that is asked for. */
export function arpRequestFor(ip: Ip): Statement {
  return joined([
    header(ARP_OPERATION_OFFSET, 2),
    equals(Uint8Array.of(0, ARPOP_REQUEST)),
    header(DESTINATION_OFFSET.arp, 4),
    equals(ipToBytes(ip)),
  ]);
}

/** `ct original ip daddr` or `ip6 daddr`: the connection's destination before any NAT. */
export function ctOriginalDaddr(ip: Ip): Statement {
  const key = ip.family === 4 ? NFT_CT.DST_IP : NFT_CT.DST_IP6;
  return joined([
    ofFamily(ip.family),
    expression('ct', NFT_REG.VALUE, key, Uint8Array.of(IP_CT_DIR.ORIGINAL)),
    equals(ipToBytes(ip)),
  ]);
}

export const ctDirectionReply: Statement = joined([
  expression('ct', NFT_REG.VALUE, NFT_CT.DIRECTION),
  equals(Uint8Array.of(IP_CT_DIR.REPLY)),
]);

export const ctStatusDnat: Statement = joined([
  expression('ct', NFT_REG.VALUE, NFT_CT.STATUS),
  masked(hostOrder(IPS_DST_NAT)),
  differs(hostOrder(0)),
]);

/** `fib saddr type != local`: the source is no address of this namespace. */
export const saddrNotLocal: Statement = joined([
  expression('fib', NFT_REG.VALUE, NFT_FIB_RESULT_ADDRTYPE, NFTA_FIB_F_SADDR),
  differs(hostOrder(RTN_LOCAL)),
]);

const verdict = (code: number): Statement =>
  expression('immediate', NFT_REG.VERDICT, [
    attribute.nested(NFTA_DATA.VERDICT, [u32be(NFTA_VERDICT_CODE, code)]),
  ]);

export const drop = verdict(0);
/** Ends this chain only. Any other chain on the hook can still drop the packet. */
export const accept = verdict(1);
