import { PATCHBAY_CONFIGS } from '../../../kinds/patchbay-config.ts';
import { NODES } from '../../../kube/core.ts';
import { keyOf } from '../../../kube/resource.ts';
import { type Diagnosis, type DoctorContext, type Problem, warning } from '../../doctor.ts';
import { KUBEVIRTS } from '../kinds.ts';
import {
  DEFAULT_ANNOTATION_KEY,
  type LiveMigration,
  liveMigrationOf,
  MigrationSettings,
} from './settings.ts';
import { activeInstall, annotatedNodes, nadNameOf, networkIn, whyHandsOff } from './use.ts';

const NAMED_NODES = 3;

async function bypass(
  { list }: DoctorContext,
  settings: LiveMigration,
  network: string,
): Promise<Problem | undefined> {
  const key = settings.annotationKey;
  if (key !== DEFAULT_ANNOTATION_KEY) {
    const names = annotatedNodes(await list(NODES), key).lost.map(({ metadata }) => metadata.name);
    const some = `${names.length} nodes, such as ${names.slice(0, NAMED_NODES).join(', ')}`;
    return names.length > 0
      ? warning(`another writer has undone ${key} on ${some}; see their Events`)
      : undefined;
  }
  const install = activeInstall(await list(KUBEVIRTS));
  if (!install || networkIn(install) === nadNameOf(network)) return undefined;
  const why = whyHandsOff(install, settings) ?? "the controller's log says what it waits for";
  return warning(
    `KubeVirt ${keyOf(install.metadata)} does not migrate over SystemNetwork ${network}: ${why}`,
  );
}

export async function diagnose(context: DoctorContext): Promise<Diagnosis> {
  const config = (await context.list(PATCHBAY_CONFIGS)).find(({ metadata }) => metadata.name === 'default');
  const settings = liveMigrationOf(MigrationSettings.safeParse(config?.spec).data ?? {});
  const network = settings.systemNetworkName;
  return network ? { networks: [await bypass(context, settings, network)] } : {};
}
