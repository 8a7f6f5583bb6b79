import koffi from 'koffi';
import { checked, libc, SOCK_CLOEXEC, SOCK_DGRAM } from './libc.ts';
import type { Namespace } from './namespace.ts';

const AF_INET = 2;
const SIOCETHTOOL = 0x8946;
const ETHTOOL_STXCSUM = 0x17;
const IFNAMSIZ = 16;
const IFREQ_BYTES = 40;

// An ethtool_value of zero. The kernel gets only its address, so it must outlive any call and never move.
const disableRequest = Buffer.from(new ArrayBuffer(8));
disableRequest.writeUInt32LE(ETHTOOL_STXCSUM);

/** Has the kernel finish each checksum before the link sends. Segmentation offload, which needs it, ends too. */
export function disableChecksumOffload(namespace: Namespace, name: string): void {
  const operation = `turn off checksum offload on ${name}`;
  const fd = namespace.enter(() => checked(operation, libc.socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)));
  try {
    const request = Buffer.alloc(IFREQ_BYTES);
    request.write(name, 0, IFNAMSIZ - 1);
    request.writeBigUInt64LE(koffi.address(disableRequest), IFNAMSIZ);
    checked(operation, libc.ioctl(fd, SIOCETHTOOL, request));
  } finally {
    libc.close(fd);
  }
}
