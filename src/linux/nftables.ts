// nftables over netlink. A batch is applied whole or not at all.
import { hasCode } from '../model/fault.ts';
import { closeOffLoop, sendOffLoop } from './blocking.ts';
import {
  attribute,
  type AttributeList,
  decodeMessages,
  decodeOutcome,
  encodeMessage,
  joined,
  NLM_F_APPEND,
  NLM_F_CREATE,
  NLM_F_REQUEST,
} from './codec.ts';
import { checked, KernelError, libc } from './libc.ts';
import type { Namespace } from './namespace.ts';
import { netlinkDescriptor } from './netlink-socket.ts';

const NETLINK_NETFILTER = 12;
const NFNL_SUBSYS_NFTABLES = 10;
const NFNL_MSG_BATCH = { BEGIN: 16, END: 17 } as const;
const NFT_MSG = { NEWTABLE: 0, DELTABLE: 2, NEWCHAIN: 3, NEWRULE: 6 } as const;
const NFTA_TABLE_NAME = 1;
const NFTA_CHAIN = { TABLE: 1, NAME: 3, HOOK: 4, TYPE: 7 } as const;
const NFTA_HOOK = { HOOKNUM: 1, PRIORITY: 2 } as const;
const NFTA_RULE = { TABLE: 1, CHAIN: 2, EXPRESSIONS: 4 } as const;
const NFTA_LIST_ELEM = 1;
const NFTA_EXPR = { NAME: 1, DATA: 2 } as const;
const NFTA_META = { DREG: 1, KEY: 2 } as const;
const NFTA_CMP = { SREG: 1, OP: 2, DATA: 3 } as const;
const NFTA_IMMEDIATE = { DREG: 1, DATA: 2 } as const;
const NFTA_DATA = { VALUE: 1, VERDICT: 2 } as const;
const NFTA_VERDICT_CODE = 1;
const NFT_REG = { VERDICT: 0, FIRST: 1 } as const;
const NFT_META_OIFNAME = 7;
const NFT_CMP_EQ = 0;
const NF_DROP = 0;
const IFNAMSIZ = 16;

const FAMILIES = { inet: { id: 1, outputHook: 3 }, arp: { id: 3, outputHook: 1 } } as const;

export interface Table {
  readonly family: keyof typeof FAMILIES;
  readonly name: string;
}

export interface Command {
  readonly type: number;
  readonly flags: number;
  readonly payload: Buffer;
}

/** Encoded expressions. */
export type Expressions = readonly Buffer[];

function u32be(type: number, value: number): Buffer | undefined {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return attribute.bytes(type, bytes);
}

function command({ family }: Table, type: number, flags: number, attributes: AttributeList): Command {
  const payload = joined([Buffer.of(FAMILIES[family].id, 0, 0, 0), ...attributes]);
  return { type: (NFNL_SUBSYS_NFTABLES << 8) | type, flags, payload };
}

function expression(name: string, data: AttributeList): Buffer {
  return attribute.nested(NFTA_LIST_ELEM, [
    attribute.string(NFTA_EXPR.NAME, name),
    attribute.nested(NFTA_EXPR.DATA, data),
  ]);
}

/** Matches by name, so the link need not exist yet. */
export function leavesBy(link: string): Expressions {
  const name = Buffer.alloc(IFNAMSIZ);
  name.write(link);
  return [
    expression('meta', [u32be(NFTA_META.DREG, NFT_REG.FIRST), u32be(NFTA_META.KEY, NFT_META_OIFNAME)]),
    expression('cmp', [
      u32be(NFTA_CMP.SREG, NFT_REG.FIRST),
      u32be(NFTA_CMP.OP, NFT_CMP_EQ),
      attribute.nested(NFTA_CMP.DATA, [attribute.bytes(NFTA_DATA.VALUE, name)]),
    ]),
  ];
}

export const DROP = expression('immediate', [
  u32be(NFTA_IMMEDIATE.DREG, NFT_REG.VERDICT),
  attribute.nested(NFTA_IMMEDIATE.DATA, [
    attribute.nested(NFTA_DATA.VERDICT, [u32be(NFTA_VERDICT_CODE, NF_DROP)]),
  ]),
]);

function addTable(table: Table): Command {
  return command(table, NFT_MSG.NEWTABLE, NLM_F_CREATE, [attribute.string(NFTA_TABLE_NAME, table.name)]);
}

/** Adding it first makes one that is absent no error. */
export function deleteTable(table: Table): Command[] {
  return [
    addTable(table),
    command(table, NFT_MSG.DELTABLE, 0, [attribute.string(NFTA_TABLE_NAME, table.name)]),
  ];
}

/** Replaces the table with one that filters what the namespace's own stack sends. Bridged frames do not pass it. */
export function setOutputFilter(table: Table, rules: readonly Expressions[]): Command[] {
  const chain = command(table, NFT_MSG.NEWCHAIN, NLM_F_CREATE, [
    attribute.string(NFTA_CHAIN.TABLE, table.name),
    attribute.string(NFTA_CHAIN.NAME, 'output'),
    attribute.nested(NFTA_CHAIN.HOOK, [
      u32be(NFTA_HOOK.HOOKNUM, FAMILIES[table.family].outputHook),
      u32be(NFTA_HOOK.PRIORITY, 0),
    ]),
    attribute.string(NFTA_CHAIN.TYPE, 'filter'),
  ]);
  const addRule = (expressions: Expressions): Command =>
    command(table, NFT_MSG.NEWRULE, NLM_F_CREATE | NLM_F_APPEND, [
      attribute.string(NFTA_RULE.TABLE, table.name),
      attribute.string(NFTA_RULE.CHAIN, 'output'),
      attribute.nested(NFTA_RULE.EXPRESSIONS, expressions),
    ]);
  return [...deleteTable(table), addTable(table), chain, ...rules.map(addRule)];
}

/** No command asks for an acknowledgement, so the kernel answers only those that failed. */
function throwFirstError(operation: string, fd: number): void {
  const inbox = Buffer.alloc(8192);
  let length;
  try {
    length = checked(operation, libc.recv(fd, inbox, inbox.length, 0));
  } catch (error) {
    if (hasCode(error, 'EAGAIN')) return;
    throw error;
  }
  for (const { errno, explanation } of decodeMessages(inbox.subarray(0, length)).map(decodeOutcome))
    if (errno !== 0) throw new KernelError(operation, errno, explanation);
}

/** `operation` completes "cannot ...". */
export async function applyBatch(
  namespace: Namespace,
  operation: string,
  commands: readonly Command[],
): Promise<void> {
  const edge = (type: number): Command => ({
    type,
    flags: 0,
    payload: Buffer.of(0, 0, 0, NFNL_SUBSYS_NFTABLES),
  });
  const messages = [edge(NFNL_MSG_BATCH.BEGIN), ...commands, edge(NFNL_MSG_BATCH.END)].map(
    ({ type, flags, payload }, sequence) =>
      encodeMessage({ type, flags: flags | NLM_F_REQUEST, sequence, payload }),
  );
  const fd = namespace.enter(() => netlinkDescriptor(NETLINK_NETFILTER));
  try {
    await sendOffLoop(operation, fd, Buffer.concat(messages));
    throwFirstError(operation, fd);
  } finally {
    // Closing waits until the kernel has freed what the batch deleted.
    void closeOffLoop(fd);
  }
}
