import { VERSION } from '../../model/version.ts';
import { PodsStatus } from '../../pods/settings.ts';
import { type Diagnosis, failure, warning } from '../doctor.ts';

export function diagnose(): Diagnosis {
  return {
    node(status) {
      const { agent, owedTeardowns = [] } = PodsStatus.parse(status);
      return [
        agent?.problem && failure(agent.problem),
        agent &&
          agent.version !== VERSION &&
          warning(`its agent is ${agent.version}, and this command ${VERSION}`),
        ...owedTeardowns.map((pending) =>
          warning(`the teardown of ${pending.pod} ${pending.interface} is pending: ${pending.cause}`),
        ),
      ];
    },
  };
}
