// The control protocol of WireGuard's userspace implementations: https://www.wireguard.com/xplatform/
import { connect } from 'node:net';
import { getSystemErrorName } from 'node:util';
import {
  type DeviceChange,
  type DeviceState,
  keyFromBytes,
  NO_KEY,
  type PeerChange,
  type PeerState,
  type WireGuardDevice,
} from './device.ts';

const TIMEOUT_MS = 10_000;

const toHex = (key: string): string => Buffer.from(key, 'base64').toString('hex');
const fromHex = (hex: string | undefined): string | undefined => keyFromBytes(Buffer.from(hex ?? '', 'hex'));

/** The values of each key in a run of `key=value` lines. */
function fieldsOf(section: string): Map<string, string[]> {
  const fields = new Map<string, string[]>();
  for (const line of section.split('\n')) {
    const [key = '', value = ''] = line.split('=');
    fields.set(key, [...(fields.get(key) ?? []), value]);
  }
  return fields;
}

function decodePeer(section: string): PeerState {
  const fields = fieldsOf(section);
  const text = (key: string): string | undefined => fields.get(key)?.[0];
  const number = (key: string): number => Number(text(key) ?? 0);
  return {
    publicKey: fromHex(text('public_key')) ?? NO_KEY,
    presharedKey: fromHex(text('preshared_key')),
    endpoint: text('endpoint'),
    allowedIps: fields.get('allowed_ip') ?? [],
    keepaliveSeconds: number('persistent_keepalive_interval'),
    lastHandshakeMs: number('last_handshake_time_sec') * 1000 || undefined,
    receivedBytes: number('rx_bytes'),
    sentBytes: number('tx_bytes'),
  };
}

function encodePeer(peer: PeerChange): string[] {
  const { publicKey, remove, presharedKey, endpoint, allowedIps, keepaliveSeconds } = peer;
  return [
    `public_key=${toHex(publicKey)}`,
    ...(remove ? ['remove=true'] : []),
    ...(presharedKey === undefined ? [] : [`preshared_key=${toHex(presharedKey ?? NO_KEY)}`]),
    ...(endpoint === undefined ? [] : [`endpoint=${endpoint}`]),
    ...(allowedIps ? ['replace_allowed_ips=true', ...allowedIps.map((ip) => `allowed_ip=${ip}`)] : []),
    ...(keepaliveSeconds === undefined ? [] : [`persistent_keepalive_interval=${keepaliveSeconds}`]),
  ];
}

/** A wireguard-go process, by the path of its control socket. */
export class UserspaceWireGuard implements WireGuardDevice {
  readonly #path: string;

  constructor(path: string) {
    this.#path = path;
  }

  async read(): Promise<DeviceState> {
    const [device = '', ...peers] = `\n${await this.#call(['get=1'])}`.split(/\n(?=public_key=)/);
    const fields = fieldsOf(device);
    return {
      privateKey: fromHex(fields.get('private_key')?.[0]),
      port: Number(fields.get('listen_port')?.[0] ?? 0),
      peers: peers.map(decodePeer),
    };
  }

  async apply({ privateKey, port, peers = [] }: DeviceChange): Promise<void> {
    await this.#call([
      'set=1',
      ...(privateKey === undefined ? [] : [`private_key=${toHex(privateKey)}`]),
      ...(port === undefined ? [] : [`listen_port=${port}`]),
      ...peers.flatMap(encodePeer),
    ]);
  }

  /** Requests and answers hold keys, so neither goes into an error. */
  async #call(lines: readonly string[]): Promise<string> {
    const socket = connect(this.#path).setEncoding('utf8');
    socket.setTimeout(TIMEOUT_MS, () => socket.destroy(new Error(`no answer on ${this.#path}`)));
    socket.write(`${lines.join('\n')}\n\n`);
    let answer = '';
    for await (const chunk of socket) {
      answer += String(chunk);
      const errno = /(?:^|\n)errno=-?(\d+)\n\n/.exec(answer)?.[1];
      if (errno === '0') return answer;
      if (errno === undefined) continue;
      const code = getSystemErrorName(-Number(errno));
      throw Object.assign(new Error(`wireguard-go refused the request with ${code}`), { code });
    }
    const message = `wireguard-go closed ${this.#path} without an answer`;
    throw Object.assign(new Error(message), { code: 'ECONNRESET' });
  }
}
