import type { Command } from 'commander';
import type { RunningCa } from '../app/serve.js';
import { formatAddress, parseAddress } from '../common/address.js';
import { createLog } from '../common/log.js';
import type { Config } from '../config/schema.js';
import { configFileOf, configOf } from './options.js';
import { untilSignal } from './signals.js';

export function addServe(program: Command): void {
  program
    .command('serve')
    .description('run the CA')
    .action(async (_options, command: Command) => {
      const config = configOf(command);
      const log = createLog(config.log.level);
      const stopped = untilSignal();
      const { serve } = await import('../app/serve.js');
      const ca = await serve(config, { log });
      log.info({ address: ca.address, http: ca.httpAddress, trustDomain: config.trustDomain }, 'serving');
      if (config.verifiers.some(({ type }) => type === 'join-token'))
        console.error(howToEnrol(ca, config, configFileOf(command)));
      log.info({ signal: await stopped }, 'draining');
      await ca.stop();
    });
}

function howToEnrol({ address }: RunningCa, { server, trustDomain }: Config, file: string | undefined): string {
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
