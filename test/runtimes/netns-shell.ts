import { Shell } from '../../lab/cluster/shell.ts';
import type { Command } from '../../lab/process.ts';

/** Runs a node's programs in one of its network namespaces. */
export class NetnsShell extends Shell {
  readonly netns: string;
  readonly #node: Shell;

  constructor(node: Shell, netns: string) {
    super();
    this.#node = node;
    this.netns = netns;
  }

  entrance(): Command {
    return [...this.#node.entrance(), 'nsenter', `--net=${this.netns}`];
  }
}
