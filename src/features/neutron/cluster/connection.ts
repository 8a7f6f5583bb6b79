import * as z from 'zod';
import type { KubeClient } from '../../../kube/client.ts';
import { SECRETS } from '../../../kube/core.ts';
import { type KubeObject, Metadata, type Resource } from '../../../kube/resource.ts';
import type { Settings } from '../../../kinds/patchbay-config.ts';
import { Fault, faultAbout } from '../../../model/fault.ts';
import { OpenStackApi } from '../openstack/api.ts';
import { readCloud } from '../openstack/clouds.ts';
import { Session } from '../openstack/session.ts';
import { type Neutron, NeutronSettings } from '../settings.ts';

export interface Connection {
  readonly api: OpenStackApi;
  readonly settings: Neutron;
  /** The `device_owner` of this cluster's ports. Unlike a tag, it is set atomically when the port is created. */
  readonly owner: string;
}

export interface ConnectorDeps {
  readonly kube: KubeClient;
  readonly settings: Settings;
  /** Patchbay's own. */
  readonly namespace: string;
  readonly signal: AbortSignal;
}

const NAMESPACES: Resource<KubeObject> = {
  apiVersion: 'v1',
  kind: 'Namespace',
  plural: 'namespaces',
  schema: z.object({ metadata: Metadata }),
};

/** Reads the Secret at each call, so that new credentials apply at once. Reuses the session while they are unchanged. */
export class Connector {
  readonly #deps: ConnectorDeps;
  #clusterId: string | undefined;
  #last: { readonly version: string; readonly api: OpenStackApi } | undefined;

  constructor(deps: ConnectorDeps) {
    this.#deps = deps;
  }

  async connect(): Promise<Connection> {
    const { kube, namespace, signal } = this.#deps;
    const settings = this.#deps.settings.read(NeutronSettings).neutron;
    if (!settings) throw new Fault('NotAllowed', 'PatchbayConfig has no spec.neutron');

    this.#clusterId ??= (await kube.get(NAMESPACES, { name: 'kube-system' }))?.metadata.uid;
    if (!this.#clusterId) throw new Fault('ApiUnavailable', 'the cluster has no namespace kube-system yet');

    // Tenants read these messages on their NeutronPorts.
    const subject = 'the Secret that neutron.secretName names';
    const secret = await kube.get(SECRETS, { namespace, name: settings.secretName });
    if (!secret)
      throw new Fault('InvalidCredentials', `${subject} is missing; create it with the key clouds.yaml`);
    const version = `${secret.metadata.resourceVersion}/${settings.cloud}`;
    if (this.#last?.version !== version) {
      const files = Object.entries(secret.data ?? {}).map(
        ([key, data]) => [key, Buffer.from(data, 'base64').toString()] as const,
      );
      try {
        const session = new Session(readCloud(new Map(files), settings.cloud), signal);
        this.#last = { version, api: new OpenStackApi(session) };
      } catch (error) {
        throw faultAbout(`clouds.yaml in ${subject}`, error);
      }
    }
    return { api: this.#last.api, settings, owner: `compute:patchbay-${this.#clusterId}` };
  }
}
