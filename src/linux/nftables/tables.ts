// Tables that Patchbay owns whole: each is replaced in one transaction, and never edited.
import { hasCode } from '../../model/fault.ts';
import { attribute, Attributes, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP } from '../codec.ts';
import type { Namespace } from '../namespace.ts';
import { watchNetlink } from '../netlink-events.ts';
import type { Request } from '../netlink-socket.ts';
import { commit, HEADER_BYTES, NETLINK_NETFILTER, nftRequest, type TableFamily, u32be } from './batch.ts';
import type { Statement } from './rules.ts';

/** The table's name is the first attribute of a table, and of all that a table holds. */
const NFTA_TABLE = 1;
const NFTA_CHAIN = { NAME: 3, HOOK: 4, TYPE: 7 } as const;
const NFTA_HOOK = { HOOKNUM: 1, PRIORITY: 2 } as const;
const NFTA_RULE = { CHAIN: 2, EXPRESSIONS: 4 } as const;
const NFNLGRP_NFTABLES = 7;
const HOOKS = { arpInput: 0, arpOutput: 1, input: 1, forward: 2, output: 3, postrouting: 4 } as const;

export interface TableRef {
  readonly family: TableFamily;
  readonly name: string;
}

/** A filter chain that accepts what no rule drops. */
export interface Chain {
  readonly name: string;
  readonly hook: keyof typeof HOOKS;
  readonly priority: number;
  readonly rules: readonly (readonly Statement[])[];
}

export interface Table extends TableRef {
  readonly chains: readonly Chain[];
}

/** Whether the kernel lacks nftables, or the table's family. */
export function isUnsupported(error: unknown): boolean {
  return hasCode(error, 'EPROTONOSUPPORT', 'EOPNOTSUPP', 'EAFNOSUPPORT');
}

function about(
  { family, name }: TableRef,
  command: Parameters<typeof nftRequest>[0],
  verb: string,
  { flags, attributes = [] }: { flags?: number; attributes?: Request['payload'] } = {},
): Request {
  return nftRequest(command, family, {
    operation: `${verb} the nftables table ${family} ${name}`,
    flags,
    attributes: [attribute.string(NFTA_TABLE, name), ...attributes],
  });
}

/** Adding a table that exists is no error, and deleting one that does not is. */
function deletion(table: TableRef): Request[] {
  return [about(table, 'NEWTABLE', 'add'), about(table, 'DELTABLE', 'delete')];
}

function chainRequests(table: TableRef, { name, hook, priority, rules }: Chain): Request[] {
  const chain = about(table, 'NEWCHAIN', `add the chain ${name} to`, {
    flags: NLM_F_CREATE,
    attributes: [
      attribute.string(NFTA_CHAIN.NAME, name),
      attribute.nested(NFTA_CHAIN.HOOK, [
        u32be(NFTA_HOOK.HOOKNUM, HOOKS[hook]),
        u32be(NFTA_HOOK.PRIORITY, priority),
      ]),
      attribute.string(NFTA_CHAIN.TYPE, 'filter'),
    ],
  });
  const rule = (statements: readonly Statement[]): Request =>
    about(table, 'NEWRULE', `add a rule to the chain ${name} of`, {
      flags: NLM_F_CREATE | NLM_F_APPEND,
      attributes: [
        attribute.string(NFTA_RULE.CHAIN, name),
        attribute.nested(NFTA_RULE.EXPRESSIONS, statements),
      ],
    });
  return [chain, ...rules.map(rule)];
}

/** Each packet meets either the old rules or the new ones. After a failure, the old ones are still there. */
export function replaceTable(namespace: Namespace, table: Table): Promise<void> {
  return commit(namespace, [
    ...deletion(table),
    about(table, 'NEWTABLE', 'add'),
    ...table.chains.flatMap((chain) => chainRequests(table, chain)),
  ]);
}

/** Idempotent, also on a kernel that cannot have such a table. */
export async function deleteTable(namespace: Namespace, table: TableRef): Promise<void> {
  try {
    await commit(namespace, deletion(table));
  } catch (error) {
    if (!isUnsupported(error)) throw error;
  }
}

/** The table's flags and rules as the kernel has them, to be compared with a later read. Undefined if it is absent. */
export function fingerprintOf(namespace: Namespace, table: TableRef): string | undefined {
  const own = namespace.request({ ...about(table, 'GETTABLE', 'read'), ignore: ['ENOENT'] });
  if (own.length === 0) return undefined;
  const rules = namespace.request(about(table, 'GETRULE', 'read', { flags: NLM_F_DUMP }));
  // The header has the ruleset's generation, which every transaction on any table changes.
  return [...own, ...rules].map((reply) => reply.toString('base64', HEADER_BYTES)).join();
}

/** Reports the name of each table that anyone changes, or undefined if events were lost. */
export function watchTables(
  namespace: Namespace,
  signal: AbortSignal,
  listener: (name: string | undefined) => void,
): void {
  const groups = 1 << (NFNLGRP_NFTABLES - 1);
  watchNetlink(
    namespace,
    { subject: 'nftables events', protocol: NETLINK_NETFILTER, groups, signal },
    (message) =>
      listener(message && (new Attributes(message.payload.subarray(HEADER_BYTES)).string(NFTA_TABLE) ?? '')),
  );
}
