// What the kernel's WireGuard and wireguard-go have in common. Keys are in base64, as `wg` prints them.
import { formatIp, type Ip, parseIp } from '../../model/ip.ts';

export interface Endpoint {
  readonly ip: Ip;
  readonly port: number;
}

export interface PeerState {
  readonly publicKey: string;
  readonly presharedKey?: string;
  /** The one that was set or, once the peer was heard, where its last packet came from. */
  readonly endpoint?: string;
  readonly allowedIps: readonly string[];
  readonly keepaliveSeconds: number;
  /** Since the epoch. Absent before the first. */
  readonly lastHandshakeMs?: number;
  readonly receivedBytes: number;
  readonly sentBytes: number;
}

export interface DeviceState {
  readonly privateKey?: string;
  /** Zero until a socket is bound or a port is set. */
  readonly port: number;
  readonly peers: readonly PeerState[];
}

/** What is absent stays as it is. */
export interface PeerChange {
  readonly publicKey: string;
  readonly remove?: boolean;
  /** Null removes it. The running session goes on, and the next handshake uses the new key. */
  readonly presharedKey?: string | null;
  readonly endpoint?: string;
  /** Replaces the list. */
  readonly allowedIps?: readonly string[];
  /** Turning it on starts a handshake at once. */
  readonly keepaliveSeconds?: number;
}

export interface DeviceChange {
  /** A different key ends every session. */
  readonly privateKey?: string;
  readonly port?: number;
  readonly peers?: readonly PeerChange[];
}

export interface WireGuardDevice {
  read(): Promise<DeviceState>;
  /** A port that is taken fails with the code `EADDRINUSE`. */
  apply(change: DeviceChange): Promise<void>;
}

/** What WireGuard reads and writes for "no key". */
export const NO_KEY = Buffer.alloc(32).toString('base64');

export function isKey(text: string): boolean {
  const bytes = Buffer.from(text, 'base64');
  return bytes.length === 32 && bytes.toString('base64') === text && text !== NO_KEY;
}

export function keyFromBytes(bytes: Buffer | undefined): string | undefined {
  return bytes?.some(Boolean) ? bytes.toString('base64') : undefined;
}

/** WireGuard clears and sets a few bits of a private key as it takes it, so the text that it gives back may differ. */
export function isSamePrivateKey(a: string, b: string | undefined): boolean {
  const clamped = (key: string): Buffer => {
    const bytes = Buffer.from(key, 'base64');
    bytes.writeUInt8(bytes.readUInt8(0) & 248, 0);
    bytes.writeUInt8((bytes.readUInt8(31) & 127) | 64, 31);
    return bytes;
  };
  return b !== undefined && clamped(a).equals(clamped(b));
}

/** Reads `192.0.2.7:51830` or `[2001:db8::7]:51830`. */
export function parseEndpoint(text: string): Endpoint | undefined {
  const [, v6, v4, digits] = /^(?:\[(.*:.*)\]|([^:]+)):(\d{1,5})$/.exec(text) ?? [];
  const ip = parseIp(v6 ?? v4 ?? '');
  const port = Number(digits);
  return ip && port >= 1 && port <= 65535 ? { ip, port } : undefined;
}

export function formatEndpoint({ ip, port }: Endpoint): string {
  return ip.family === 6 ? `[${formatIp(ip)}]:${port}` : `${formatIp(ip)}:${port}`;
}
