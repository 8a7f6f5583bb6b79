// The files of the device-info specification.
import { existsSync } from 'node:fs';
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Attachment } from '../model/attachment.ts';
import type { DeviceFiles } from '../model/device-files.ts';
import { JsonObject } from '../model/schema.ts';

const ROOT = '/var/run/k8s.cni.cncf.io/devinfo';

function fileIn(folder: string, name: string): string {
  return join(ROOT, folder, name.replaceAll('/', '-'));
}

/** The file is optional, so one that is missing or malformed counts as none. */
async function readInfo(path: string): Promise<JsonObject | undefined> {
  try {
    return existsSync(path) ? JsonObject.parse(JSON.parse(await readFile(path, 'utf8'))) : undefined;
  } catch {
    return undefined;
  }
}

export function deviceFileOf({ network, sandbox, interface: name }: Attachment): string {
  return fileIn('cni', `${network.namespace}-${network.name}-${sandbox.id}_${name}`);
}

/** What a device plugin says about one of its devices. */
export function describeDevice(resourceName: string, id: string): Promise<JsonObject | undefined> {
  return readInfo(fileIn('dp', `${resourceName}-${id}-device.json`));
}

export const deviceFiles: DeviceFiles = {
  read: (attachment) => readInfo(deviceFileOf(attachment)),
  async write(attachment, info) {
    await mkdir(join(ROOT, 'cni'), { recursive: true });
    await writeFile(deviceFileOf(attachment), JSON.stringify(info));
  },
  async remove(attachment) {
    if (existsSync(deviceFileOf(attachment))) await rm(deviceFileOf(attachment), { force: true });
  },
};
