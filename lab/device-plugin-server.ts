// A device plugin for tests: `node device-plugin.mjs RESOURCE ID...` offers the IDs to the kubelet beside it.
import { mkdirSync, rmSync } from 'node:fs';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import protobuf from 'protobufjs';

const FOLDER = '/var/lib/kubelet/device-plugins';
const { root } = protobuf.parse(`syntax = "proto3";
  message Empty {}
  message Registration { string version = 1; string endpoint = 2; string resource = 3; }
  message Listing { repeated Device devices = 1; }
  message Device { string id = 1; string health = 2; }
  message Allocation { repeated Empty containers = 1; }`);

const encoder = (type: string) => (message: object) =>
  Buffer.from(root.lookupType(type).encode(message).finish());
const decoder = (type: string) => (bytes: Buffer) => root.lookupType(type).decode(bytes);

const [resource = '', ...ids] = process.argv.slice(2);
const endpoint = `${resource.replaceAll('/', '-')}.sock`;
const server = new grpc.Server();

/** The kubelet wants an entry for each container that it asks about, and nothing in them. */
const echo = (call: { request: object }, reply: (error: null, value: object) => void): void =>
  reply(null, call.request);
const list = (call: { write(listing: object): void }): void =>
  call.write({ devices: ids.map((id) => ({ id, health: 'Healthy' })) });

const service = '/v1beta1.DevicePlugin';
server.register(`${service}/GetDevicePluginOptions`, echo, encoder('Empty'), decoder('Empty'), 'unary');
server.register(`${service}/Allocate`, echo, encoder('Allocation'), decoder('Allocation'), 'unary');
server.register(`${service}/ListAndWatch`, list, encoder('Listing'), decoder('Empty'), 'serverStream');

mkdirSync(FOLDER, { recursive: true });
rmSync(`${FOLDER}/${endpoint}`, { force: true });
await promisify(server.bindAsync.bind(server))(
  `unix:${FOLDER}/${endpoint}`,
  grpc.ServerCredentials.createInsecure(),
);

const kubelet = new grpc.Client(`unix:${FOLDER}/kubelet.sock`, grpc.credentials.createInsecure(), {
  'grpc.enable_http_proxy': 0,
});
const registration = { version: 'v1beta1', endpoint, resource };
kubelet.makeUnaryRequest(
  '/v1beta1.Registration/Register',
  encoder('Registration'),
  decoder('Empty'),
  registration,
  (error) => {
    if (error) throw error;
    kubelet.close();
  },
);
