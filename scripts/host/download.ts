import { createHash } from 'node:crypto';

export async function download(url: string, sha256: string | undefined): Promise<Buffer> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  const content = Buffer.from(await response.arrayBuffer());
  if (createHash('sha256').update(content).digest('hex') !== sha256) {
    throw new Error(`${url} does not match its published checksum`);
  }
  return content;
}

export const published = async (url: string) => (await (await fetch(url)).text()).trim();
