import { type MachineNote, machineNotes } from '../admin/access/machine-notes.js';
import { clusterSource } from '../distribution/cluster.js';
import { startCompiler } from '../distribution/compiler.js';
import { directorySource } from '../distribution/directory.js';
import { issuerKeys } from '../distribution/issuer-keys.js';
import { trackMachines } from '../distribution/machines.js';
import { firstOf, recompiler } from '../distribution/recompile.js';
import { SECOND } from '../runtime/time.js';
import { type EnvoyConfigService, envoyConfigService } from '../server/access-service.js';
import type { Authenticator } from '../verifiers/authenticator.js';
import type { Services } from './services.js';

const NOTES = 'access-note';

/** Follows the policy, and gives the service by which machines get their part. Nothing here delays the start. */
export function startDistribution(
  { core, cleanup, every }: Services,
  authenticator: Authenticator,
): EnvoyConfigService {
  const { directories, cluster } = core.config.access;
  const compiler = startCompiler();
  const machines = trackMachines(core.clock);
  const service = envoyConfigService(machines, authenticator, core.log);

  // In the order of `castellan access check cluster: DIRECTORY...`, where a later object replaces an earlier.
  const sources = [
    ...(cluster ? [clusterSource(core)] : []),
    ...directories.map((directory) => directorySource(directory, compiler, core)),
  ];
  cleanup.add(compiler.close);
  for (const source of sources) {
    cleanup.add(() => source.stop?.());
    every(SECOND / 2, `access ${source.name}`, source.poll);
  }
  const recompile = recompiler(
    {
      sources,
      compiler,
      keys: issuerKeys(core),
      publish(compiled) {
        machines.publish(compiled);
        core.log.info({ machines: compiled.filter(({ config }) => config).length }, 'compiled the access policy');
        void service.wake();
      },
    },
    core,
  );
  every(SECOND / 10, 'access', recompile);

  const writeNote = machineNotes.writer(core);
  cleanup.add(() => core.problems.watch(NOTES, () => writeNote()));
  every(2 * SECOND, NOTES, async () => {
    const notes = machines.notes();
    const troubles = notes.flatMap(troubleOf);
    if (troubles.length > 0) core.problems.report('access machines', firstOf(troubles));
    else core.problems.clear('access machines');
    await writeNote({ machines: notes });
  });
  return service;
}

/** A WorkloadEntry whose machine never calls may be only a service's endpoint, with no Envoy of ours. */
function troubleOf({ workload, id, problem, report }: MachineNote): string[] {
  if (!report?.connected) return [];
  if (problem) return [`${workload ?? id} gets no new config: ${problem}`];
  return report.envoy === 'rejected' ? [`the Envoy of ${workload} rejected its config: ${report.detail}`] : [];
}
