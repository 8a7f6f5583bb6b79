import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import { GRANTS } from './protocol.ts';

const SOCKET = '/var/lib/kubelet/pod-resources/kubelet.sock';
const MESSAGES = `syntax = "proto3";
  message List { repeated PodResources pod_resources = 1; }
  message PodResources { string name = 1; string namespace = 2; repeated ContainerResources containers = 3; }
  message ContainerResources { string name = 1; repeated ContainerDevices devices = 2; }
  message ContainerDevices { string resource_name = 1; repeated string device_ids = 2; }`;

function listed(): { podResources: unknown[] } {
  const files = readdirSync(GRANTS).filter((name) => name.endsWith('.json'));
  return { podResources: files.map((name): unknown => JSON.parse(readFileSync(join(GRANTS, name), 'utf8'))) };
}

/** Stands in for the kubelet's pod-resources API, on the kubelet's own socket. */
export async function servePodResources(): Promise<void> {
  const list = protobuf.parse(MESSAGES).root.lookupType('List');
  const server = new grpc.Server();
  server.register(
    '/v1.PodResourcesLister/List',
    (_call: unknown, reply: (error: null, value: object) => void) => reply(null, listed()),
    (message: object) => Buffer.from(list.encode(message).finish()),
    () => ({}),
    'unary',
  );
  for (const folder of [GRANTS, dirname(SOCKET)]) mkdirSync(folder, { recursive: true });
  await promisify(server.bindAsync.bind(server))(`unix:${SOCKET}`, grpc.ServerCredentials.createInsecure());
}
