import type { Command } from 'commander';
import { policyWarnings } from '../app/check-policy.js';
import { keepHeapSmall } from '../app/heap.js';
import { followConfigFile, type Reloader } from '../app/reload.js';
import { reopenAuditFiles } from '../audit/output.js';
import type { Config } from '../config/schema.js';
import { workerCount } from '../config/workers.js';
import { formatAddress, parseAddress } from '../runtime/address.js';
import { explain } from '../runtime/errors.js';
import { createLog, type Log } from '../runtime/log.js';
import { repeat } from '../runtime/repeat.js';
import { readConfigFile } from './config-file.js';
import { configFileOf } from './options.js';
import { onHangup, untilSignal } from './signals.js';

export function addServe(program: Command): void {
  program
    .command('serve')
    .description('run the CA')
    .action(async (_options, command: Command) => {
      const file = configFileOf(command);
      const { settings, directory, config, warnIfCreated } = readConfigFile(file);
      const workers = workerCount(config.server.workers);
      const log = createLog(config.log.level);
      const stopped = untilSignal();
      let reloader: Reloader | undefined;
      onHangup(() => {
        reopenAudit(config, log);
        void reloader?.reload();
      });
      for (const warning of policyWarnings(config)) log.warn(warning);
      keepHeapSmall();
      let current = config;
      const ca = await (workers === 1
        ? (await import('../app/serve.js')).serve(config, { log }, undefined, () => current)
        : (await import('../app/workers/primary.js')).serveWithWorkers(config, workers, { settings, directory }, log)
      ).catch((error: unknown) => {
        // Most likely the CA that was meant has the port.
        warnIfCreated();
        throw error;
      });
      function apply(written: unknown, checked: Config): void {
        current = checked;
        for (const warning of policyWarnings(checked)) log.warn(warning);
        if ('reload' in ca) ca.reload(written);
      }
      if (file !== undefined)
        reloader = followConfigFile({ file, settings, directory, apply }, { log, problems: ca.problems, repeat });
      log.info({ address: ca.address, http: ca.httpAddress, trustDomain: config.trustDomain, workers }, 'serving');
      if (config.verifiers.some(({ type }) => type === 'join-token'))
        console.error(howToEnrol(ca.address, config, file));
      log.info({ signal: await stopped }, 'draining');
      await reloader?.stop();
      await ca.stop();
    });
}

/** Certificate, key and token files need no signal: they are watched, or read at each use. */
function reopenAudit({ audit: { file } }: Config, log: Log): void {
  try {
    reopenAuditFiles();
    log.info({ signal: 'SIGHUP', file }, file ? 'reopened the audit file' : 'there is no audit file to reopen');
  } catch (error) {
    log.error({ signal: 'SIGHUP', cause: explain(error) }, 'audit lines still go to the file that was open');
  }
}

function howToEnrol(address: string, { server, trustDomain }: Config, file: string | undefined): string {
  const { host, port } = parseAddress(address);
  const name = server.names.includes(host) ? host : (server.names[0] ?? host);
  const castellan = process.env.npm_command ? 'npx castellan' : 'castellan';
  const config = file === undefined ? '' : ` --config '${file.replaceAll("'", `'\\''`)}'`;
  return `
To enrol a first workload, run this in another terminal:

  TOKEN=$(${castellan} token create${config} --id spiffe://${trustDomain}/ns/demo/sa/web)
  ${castellan} enroll --server ${formatAddress({ host: name, port })} --token "$TOKEN" --out ./web
`;
}
