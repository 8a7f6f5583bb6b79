import { type DefaultRoute, metricOf, type PodNetns } from '../model/pod-netns.ts';
import { familyOf } from '../model/ip.ts';
import { listAddresses } from './addresses.ts';
import { announce } from './announce.ts';
import { readCarrier } from './carrier.ts';
import { configureLink, putRouteBack } from './configure.ts';
import { resolveGateway } from './gateway.ts';
import { findSandbox, type Host, openSandbox } from './host.ts';
import { deleteLink, findLink, listLinks, setLinkOffLoop } from './links.ts';
import { probe } from './probe.ts';
import {
  addRoute,
  defaultDestination,
  type KernelRoute,
  listDefaultRoutes,
  listRoutes,
  MAIN_TABLE,
  removeRoute,
} from './routes.ts';

/** The kernel's, and those that `ip route` or a plugin adds. Any other has an owner that brings it back. */
const LAST_STATIC_PROTOCOL = 4;

function kernelRoute(route: DefaultRoute): KernelRoute {
  return {
    ...route,
    metric: metricOf(route),
    destination: defaultDestination(route.family),
    table: MAIN_TABLE,
  };
}

export function linuxPodNetns(host: Host): PodNetns {
  return {
    identify(netns) {
      using sandbox = findSandbox(host, netns);
      return sandbox && { inode: sandbox.inode, cookie: sandbox.cookie() };
    },

    async links(netns) {
      using sandbox = openSandbox(host, netns);
      const links = new Map(
        listLinks(sandbox).map(({ index, name, mac, mtu }) => [
          index,
          { index, name, mac, mtu, addresses: Array<string>() },
        ]),
      );
      for (const { index, address, linkLocal } of listAddresses(sandbox))
        if (!linkLocal) links.get(index)?.addresses.push(address);
      return [...links.values()];
    },

    indexOf(netns, name) {
      using sandbox = openSandbox(host, netns);
      const link = findLink(sandbox, name);
      // The kernel also finds a link by an alternative name.
      return link?.name === name ? link.index : undefined;
    },

    async configure(netns, index, change) {
      using sandbox = openSandbox(host, netns);
      await configureLink(sandbox, index, change);
    },

    hostMasterOf(name) {
      const link = findLink(host, name);
      return link && ((link.master ? findLink(host, link.master)?.name : undefined) ?? null);
    },

    async renameLink(netns, index, name) {
      using sandbox = openSandbox(host, netns);
      await setLinkOffLoop(sandbox, index, { up: false });
      await setLinkOffLoop(sandbox, index, { name });
    },

    async joinBond(netns, index, bond) {
      using sandbox = openSandbox(host, netns);
      if (findLink(sandbox, bond)?.kind !== 'bond') return;
      // A bond takes only a link that is down, and sets it up itself.
      await setLinkOffLoop(sandbox, index, { up: false });
      await setLinkOffLoop(sandbox, index, { master: bond });
    },

    async removeLink(netns, index) {
      using sandbox = findSandbox(host, netns);
      if (sandbox) await deleteLink(sandbox, index);
    },

    async announce(netns, index, addresses) {
      using sandbox = findSandbox(host, netns);
      if (sandbox) announce(sandbox, index, addresses);
    },

    probe: (request) => probe(host, request),

    carrier: (netns, link) => readCarrier(host, netns, link),

    resolveGateway(netns, index, gateway) {
      using sandbox = findSandbox(host, netns);
      const link = sandbox && findLink(sandbox, index);
      return link?.running && link.usesArp && !link.master && sandbox
        ? resolveGateway(sandbox, index, gateway)
        : undefined;
    },

    async routes(netns, links) {
      using sandbox = findSandbox(host, netns);
      if (!sandbox) return { routes: [], size: 0, whole: false };
      const all = await listRoutes(sandbox);
      const routes = all.flatMap(({ table, ...route }) =>
        table === MAIN_TABLE &&
        (route.protocol ?? 0) <= LAST_STATIC_PROTOCOL &&
        route.destination !== 'fe80::/64'
          ? route
          : [],
      );
      return { routes, size: all.length, whole: links.every((index) => findLink(sandbox, index)?.up) };
    },

    async editRoutes(netns, edits) {
      using sandbox = openSandbox(host, netns);
      for (const [action, route] of edits) {
        const inMain = { ...route, table: MAIN_TABLE };
        if (action === 'remove') removeRoute(sandbox, inMain);
        else putRouteBack(sandbox, inMain, action === 'prepend' ? 'first' : 'last');
      }
    },

    async defaultRoutes(netns) {
      using sandbox = openSandbox(host, netns);
      return listDefaultRoutes(sandbox).map(
        ({ destination, index, gateway, metric, source, mtu, onlink }) => {
          return { family: familyOf(destination), index, gateway, metric, source, mtu, onlink };
        },
      );
    },

    async addDefaultRoute(netns, route) {
      using sandbox = openSandbox(host, netns);
      addRoute(sandbox, kernelRoute(route));
    },

    async removeDefaultRoute(netns, route) {
      using sandbox = findSandbox(host, netns);
      if (sandbox) removeRoute(sandbox, kernelRoute(route));
    },
  };
}
