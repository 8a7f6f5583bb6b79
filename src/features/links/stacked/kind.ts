// A kind of link that sits on a parent link, such as macvlan. One driver serves all of them.
import type { AttributeList } from '../../../linux/codec.ts';
import type { LinkRequest } from '../../../model/driver.ts';
import { fieldFault, type Warning } from '../../../model/fault.ts';
import type { Lease } from '../../../model/lease.ts';
import type { ConfigReader } from '../config-reader.ts';

export interface StackedConfig {
  /** Absent for the link of the default route. */
  readonly master?: string;
  readonly linkInContainer?: boolean;
  readonly mtu?: number;
  readonly mac?: string;
  readonly runtimeConfig?: { readonly mac?: string };
  readonly dns?: Lease['dns'];
}

export interface StackedKind<Config extends StackedConfig> {
  /** Its name is also the kernel's name for the kind of link. */
  readonly config: ConfigReader<Config>;
  /** Whether a link has a MAC of its `own`, starts with an `inherited` one, or is `fixed` to its parent's. */
  readonly mac: 'own' | 'inherited' | 'fixed';
  /** True where the reference plugin takes what its config lacks from the member before it. */
  readonly readsPrevResult?: boolean;
  /** The kind's attributes, which are set once. */
  data(config: Config, lease?: Lease): AttributeList;
}

export function validateStacked<Config extends StackedConfig>(
  { config, mac }: StackedKind<Config>,
  { plugin, attachment }: LinkRequest,
): Warning[] {
  if (mac === 'fixed' && attachment.selection.mac !== undefined)
    throw fieldFault('InvalidAnnotation', ['mac'], `every ${config.name} link has its parent's; remove it`);
  return config.check(plugin);
}
