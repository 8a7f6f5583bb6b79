const FORMS = [
  /^[0-9a-f]{2}([:-])(?:[0-9a-f]{2}\1)+[0-9a-f]{2}$/,
  /^(?:[0-9a-f]{4}\.)+[0-9a-f]{4}$/,
  /^[0-9a-f]+$/,
];

/** Reads a hardware address written with colons, dashes, dots or nothing, and gives the kernel's spelling. */
export function parseHardwareAddress(text: string, bytes: number): string | undefined {
  const lower = text.trim().toLowerCase();
  const pairs = FORMS.some((form) => form.test(lower)) ? lower.replace(/[:.-]/g, '').match(/..?/g) : null;
  return pairs?.length === bytes && pairs.at(-1)?.length === 2 ? pairs.join(':') : undefined;
}

/** A MAC address that a link can have: six bytes, neither multicast nor zero. */
export function parseMac(text: string): string | undefined {
  const mac = parseHardwareAddress(text, 6);
  if (mac === undefined || mac === '00:00:00:00:00:00') return undefined;
  return Number.parseInt(mac.slice(0, 2), 16) & 1 ? undefined : mac;
}
