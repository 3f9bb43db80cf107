import { dirname, resolve } from 'node:path';
import type { Command } from 'commander';
import { z } from 'zod';
import { type AgentSettings, agentSettings } from '../agent/settings.js';
import { parseSettings, readSettings } from '../config/parse.js';
import { UsageError } from '../runtime/errors.js';
import { createLog } from '../runtime/log.js';
import { HOUR } from '../runtime/time.js';
import { showAgentStatus } from './agent-status.js';
import { warnOfChangedSettings } from './changed-settings.js';
import { addEnrollFlags, cloudCredentialOf, type EnrollFlags, readText } from './enroll-options.js';
import { onHangup, releaseHangups, untilSignal } from './signals.js';

interface Flags extends EnrollFlags {
  readonly config?: string;
  readonly mounted?: string;
  readonly sdsSocket?: string;
  readonly workloadApiSocket?: string;
  readonly envoyDir?: string;
  readonly workload?: string;
}

export function addAgent(program: Command): void {
  defineAgent(program.command('agent'));
}

export function defineAgent(command: Command): void {
  command.description('enrol this machine, keep it enrolled, and serve its identity');
  addEnrollFlags(command, { required: false })
    .option('--mounted <directory>', 'serve the files in this directory, with no CA')
    .option('--sds-socket <path>', "serve Envoy's SDS on this Unix socket")
    .option('--workload-api-socket <path>', 'serve the SPIFFE Workload API on this Unix socket')
    .option(
      '--envoy-dir <directory>',
      "keep this machine's Envoy config, from the CA's access policy, in this directory",
    )
    .option('--workload <namespace/name>', "this machine's WorkloadEntry, if several have its identity")
    .addHelpText('after', "\nHere --config names the agent's own settings, and $CASTELLAN_CONFIG is not read.")
    .action(async () => {
      const flags = command.optsWithGlobals<Flags>();
      const written = readFileOf(flags);
      const settings = settingsOf(flags, written);
      const log = createLog(settings.log?.level ?? 'info');
      const stopped = untilSignal();
      const { startIdentities } = await import('../agent/identities.js');
      const agent = await startIdentities(settings, log);
      log.info(
        { sds: settings.sds?.socket, workloadApi: settings.workloadApi?.socket, http: agent.httpAddress },
        'started',
      );
      onHangup(() => {
        log.info({ signal: 'SIGHUP' }, 'rereading the token and CA files');
        agent.reread();
        warnOfChangedSettings(flags.config, written, log);
      });
      // An agent that only writes files has no listener to keep the process alive.
      const alive = setInterval(() => {}, HOUR);
      try {
        const signal = await Promise.race([stopped, agent.refused.then((error) => Promise.reject(error))]);
        log.info({ signal }, 'stopping');
      } finally {
        clearInterval(alive);
        await agent.stop();
      }
    });
  command
    .command('status')
    .description('show how the agent with this --config or --out is doing; exits 3 if anything is wrong')
    .option('--json', 'print JSON')
    .action((options: { json?: boolean }) => {
      releaseHangups();
      const { config, out } = command.optsWithGlobals<Flags>();
      return showAgentStatus(settingsOf({ config, out }, readFileOf({ config })), options);
    });
}

const readFileOf = ({ config }: Flags): unknown => (config === undefined ? {} : readSettings(z.unknown(), config));

/** The file's settings, with the flags laid over them. */
function settingsOf(flags: Flags, written: unknown): AgentSettings {
  const { config, server: servers, serverName, caFile, out, keyType, ttl, mounted } = flags;
  const file = config === undefined ? {} : parseSettings(agentSettings, written, config, dirname(config));
  const socket = (path: string | undefined) => (path === undefined ? undefined : { socket: path });
  const sockets = { sds: socket(flags.sdsSocket), workloadApi: socket(flags.workloadApiSocket) };
  const directory = flags.envoyDir ?? file.envoy?.directory;
  if (flags.workload !== undefined && directory === undefined)
    throw new UsageError('--workload chooses an Envoy config; give --envoy-dir too');
  const envoy = directory === undefined ? undefined : { directory, workload: flags.workload ?? file.envoy?.workload };
  const given = {
    envoy,
    servers,
    serverName,
    proxy: flags.proxy || undefined,
    caFile,
    out,
    keyType,
    mounted,
    ...sockets,
  };
  const { sds, workloadApi, ...rest } = parseSettings(agentSettings, given, 'the command line');
  return {
    ...file,
    ...Object.fromEntries(Object.entries({ ...rest, ttl }).filter(([, value]) => value !== undefined)),
    ...firstCredentialOf(flags),
    sds: sds ? { ...file.sds, ...sds } : file.sds,
    workloadApi: workloadApi ? { ...file.workloadApi, ...workloadApi } : file.workloadApi,
  };
}

/** A token file is read when it is needed: it may be gone once the machine is enrolled, or be replaced. */
function firstCredentialOf(flags: Flags): Pick<AgentSettings, 'token' | 'credential'> {
  const { tokenFile } = flags;
  const cloud = cloudCredentialOf(flags);
  if (cloud) return { token: undefined, credential: cloud };
  if (tokenFile !== undefined && tokenFile !== '-')
    return { token: undefined, credential: { type: 'token-file', path: resolve(tokenFile) } };
  const token = (tokenFile === '-' ? readText('-') : flags.token)?.trim();
  return token ? { token: () => token, credential: undefined } : {};
}
