import { type Diagnosis, type DoctorContext, warning } from '../doctor.ts';
import { NodeStatus } from './report.ts';
import { SYSTEM_NETWORKS, unreadiness } from './system-network.ts';

export async function diagnose({ list }: DoctorContext): Promise<Diagnosis> {
  const networks = await list(SYSTEM_NETWORKS);
  return {
    node: (status) =>
      (NodeStatus.parse(status).systemNetworks ?? []).map(
        ({ name, problem }) => problem && warning(`SystemNetwork ${name}: ${problem.message}`),
      ),
    networks: networks.map((network) => {
      const why = unreadiness(network);
      return why && warning(`SystemNetwork ${network.metadata.name}: ${why}`);
    }),
    bundle: { 'system-networks': networks },
  };
}
