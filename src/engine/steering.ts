// The sandbox's default routes, which belong to no single attachment.
import { Fault } from '../model/fault.ts';
import type { DefaultRoute } from '../model/pod-netns.ts';
import { familyOf } from '../model/ip.ts';
import type { AttachmentRecord, SandboxRecord } from '../model/record.ts';
import type { Result } from '../model/result.ts';
import { gatewaysOf } from '../model/status.ts';
import { AttachmentFault, type Site } from './site.ts';

interface Steered {
  readonly route: DefaultRoute;
  readonly owner: AttachmentRecord;
}

function among(routes: readonly DefaultRoute[], route: DefaultRoute): boolean {
  return routes.some(
    ({ family, index, gateway }) =>
      family === route.family && index === route.index && gateway === route.gateway,
  );
}

function wantedRoutes(records: readonly AttachmentRecord[]): Steered[] {
  const wanted: Steered[] = [];
  for (const owner of records) {
    const [index, gateways] = [owner.link?.index, gatewaysOf(owner)];
    if (!owner.spec.selection.defaultRoute || index === undefined) continue;
    const refusal = (why: string): Fault => new AttachmentFault(owner, new Fault('InvalidAnnotation', why));
    if (gateways.length === 0)
      throw refusal('default-route is empty and the network has no gateway; name one');
    for (const gateway of gateways) {
      const family = familyOf(gateway);
      if (wanted.some(({ route }) => route.family === family))
        throw refusal(`a second IPv${family} default-route; keep one`);
      wanted.push({ owner, route: { family, index, gateway, metric: family === 4 ? 0 : 1024 } });
    }
  }
  return wanted;
}

/**
 * Makes the default routes follow the `default-route` of these attachments, and gives back those that were set
 * aside for one that no longer asks. A route is always added before the one it replaces goes. A family whose route
 * is in effect stays as the Pod has it, unless that route's attachment is among the `renewed`.
 */
export async function steer(
  site: Site,
  records: readonly AttachmentRecord[],
  renewed: readonly AttachmentRecord[] = [],
): Promise<void> {
  const { record, parts } = site;
  const wanted = wantedRoutes(records);
  const netns = wanted.length > 0 || record.steering ? site.netns() : undefined;
  if (netns === undefined) return;
  const { added, displaced, active = [] } = record.steering ?? { added: [], displaced: [] };
  const routes = wanted.map(({ route }) => route);
  const inEffect = wanted
    .filter(({ route, owner }) => among(active, route) && !renewed.includes(owner))
    .map(({ route }) => route);
  const isSteered = (route: DefaultRoute): boolean => routes.some(({ family }) => family === route.family);
  const isOpen = (route: DefaultRoute): boolean => !inEffect.some(({ family }) => family === route.family);
  const current = (await parts.podNetns.defaultRoutes(netns)).filter(isOpen);
  const missing = wanted.filter(({ route }) => isOpen(route) && !among(current, route));
  const unwanted = current.filter(
    (route) => !among(routes, route) && (isSteered(route) || among(added, route)),
  );
  const returning = displaced.filter((route) => !isSteered(route));
  const intent = {
    added: [...added, ...missing.map(({ route }) => route).filter((route) => !among(added, route))],
    displaced: [...displaced, ...unwanted.filter((route) => !among([...added, ...displaced], route))],
    active: inEffect,
  };
  record.steering = intent;
  // The routes that it takes away must be in the journal first; giving them back must work on a full disk.
  if (missing.length > 0 || unwanted.some(isSteered)) await site.save('progress');

  for (const { route, owner } of missing) {
    await site.step('add default route', owner, () => parts.podNetns.addDefaultRoute(netns, route));
  }
  // A route cannot return once its link or its gateway's subnet has gone, and is then of no use either.
  for (const route of returning) await parts.podNetns.addDefaultRoute(netns, route).catch(() => {});
  for (const route of unwanted.filter((one) => !among(returning, one)))
    await parts.podNetns.removeDefaultRoute(netns, route);
  const kept = {
    added: intent.added.filter((route) => among(routes, route)),
    displaced: intent.displaced.filter(isSteered),
    active: routes,
  };
  record.steering = wanted.length > 0 ? kept : undefined;
}

/** Runs executed plugins on a running Pod, and ranks any default route that they add behind those it had. */
export async function keepingDefaultRoutes(
  site: Site,
  record: AttachmentRecord,
  work: () => Promise<void>,
): Promise<void> {
  if (record.driver && record.spec.network.config.plugins.length === 1) return work();
  const { podNetns } = site.parts;
  const { netns } = site.record.sandbox;
  const before = await podNetns.defaultRoutes(netns);
  await work();
  for (const route of await podNetns.defaultRoutes(netns)) {
    const last = Math.max(
      ...before.filter(({ family }) => family === route.family).map(({ metric }) => metric),
    );
    if (among(before, route) || route.metric > last) continue;
    await podNetns.removeDefaultRoute(netns, route);
    await podNetns.addDefaultRoute(netns, { ...route, metric: last + 1 });
  }
}

/** An attachment's result without the default routes that were set aside. */
export function steeredResult(
  { steering }: Readonly<SandboxRecord>,
  { link }: AttachmentRecord,
  result: Result,
): Result {
  const families = (steering?.displaced ?? [])
    .filter(({ index }) => index === link?.index)
    .map(({ family }) => family);
  return {
    ...result,
    routes: result.routes.filter(({ dst }) => !dst.endsWith('/0') || !families.includes(familyOf(dst))),
  };
}
