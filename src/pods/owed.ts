import type { Engine } from '../engine/engine.ts';
import type { NodePublisher } from '../kinds/patchbay-node.ts';
import { qualifiedName } from '../model/attachment.ts';
import type { Metrics } from '../runtime/metrics.ts';
import { printable } from '../model/text.ts';

const MAX_LISTED = 50;

/** Shows teardowns that are still being retried on the PatchbayNode, since their Pods may be long gone. */
export function publishOwed(engine: Engine, publisher: NodePublisher, metrics: Metrics): void {
  /** The Pod of each sandbox whose last pass left something owed. */
  const owing = new Map<string, string>();
  const owed = (): object[] =>
    [...owing].flatMap(([key, pod]) =>
      (engine.outcome(key)?.owed ?? []).map(({ fault, ...subject }) => ({
        pod,
        ...subject,
        cause: printable(fault.message, 300),
      })),
    );
  let published: string | undefined;
  const publish = (): void => {
    const listed = owed().slice(0, MAX_LISTED);
    if (JSON.stringify(listed) === published) return;
    published = JSON.stringify(listed);
    publisher.publish('owedTeardowns', listed.length > 0 ? listed : undefined);
  };
  engine.onReconciled(({ record: { key, sandbox } }) => {
    if (engine.outcome(key)?.owed.length) owing.set(key, qualifiedName(sandbox.pod));
    if (owing.size === 0) return;
    // Not only this key: a delegate's record that is adopted goes without settling.
    for (const other of owing.keys()) if (!engine.outcome(other)?.owed.length) owing.delete(other);
    publish();
  });
  publish();
  metrics.sample({
    name: 'patchbay_owed_teardowns',
    help: 'Attachments whose teardown failed and is being retried.',
    type: 'gauge',
    collect: () => [{ value: owed().length }],
  });
}
