import type { Attachment } from './attachment.ts';
import { isObject, type JsonObject } from './schema.ts';

/** An attachment's file of the device-info specification. */
export interface DeviceFiles {
  write(attachment: Attachment, info: JsonObject): Promise<void>;
  read(attachment: Attachment): Promise<JsonObject | undefined>;
  remove(attachment: Attachment): Promise<void>;
}

/** A device plugin's description, completed by the driver's. */
export function mergeDeviceInfo(given?: JsonObject, found?: JsonObject): JsonObject | undefined {
  if (!given || !found || !isObject(given['pci']) || !isObject(found['pci'])) return given ?? found;
  return { ...given, pci: { ...given['pci'], ...found['pci'] } };
}
