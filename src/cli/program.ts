import { Command } from 'commander';
import { VERSION } from '../runtime/package.js';
import { addAccess } from './access/commands.js';
import { addAgent } from './agent.js';
import { addBackup } from './backup.js';
import { addBundle } from './bundle.js';
import { addCerts } from './certs.js';
import { addCheck } from './check.js';
import { addEnroll } from './enroll.js';
import { addIntermediate } from './intermediate.js';
import { addExport, addImport } from './istio.js';
import { addJwt } from './jwt.js';
import { addMachines } from './machines.js';
import { addMigrate } from './migrate.js';
import { addInit, addRecover } from './recover.js';
import { addRevoke } from './revoke.js';
import { addRotate } from './rotate.js';
import { runCommandLine } from './run.js';
import { addServe } from './serve.js';
import { releaseHangups } from './signals.js';
import { addStatus } from './status.js';
import { addToken } from './token.js';

const COMMANDS = [
  addInit,
  addServe,
  addCheck,
  addStatus,
  addBundle,
  addCerts,
  addToken,
  addEnroll,
  addAgent,
  addMachines,
  addRevoke,
  addRotate,
  addJwt,
  addIntermediate,
  addImport,
  addExport,
  addBackup,
  addMigrate,
  addAccess,
  addRecover,
];

/** Runs one command line, and gives its exit code. */
export function runProgram(args: readonly string[]): Promise<number> {
  const program = new Command('castellan')
    .description('A certificate and registration authority for SPIFFE workloads')
    .version(VERSION)
    .option('-c, --config <file>', 'the configuration, in YAML or JSON (default: $CASTELLAN_CONFIG, or all defaults)')
    .configureHelp({ showGlobalOptions: true })
    .addHelpText(
      'after',
      '\nExit codes: 0 done or nothing due, 1 failed, 2 bad usage or configuration, 3 needs a person.',
    )
    .hook('preAction', (_program, command) => {
      if (!['serve', 'agent'].includes(command.name())) releaseHangups();
    })
    .exitOverride();
  for (const add of COMMANDS) add(program);
  return runCommandLine(program, args);
}
