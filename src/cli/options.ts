import { type Command, Option } from 'commander';
import { type Core, openCore } from '../app/core.js';
import { UsageError } from '../runtime/errors.js';
import { createLog } from '../runtime/log.js';
import { argument } from './argument.js';
import { readConfigFile } from './config-file.js';
import { withoutStrayDirectory } from './data-directory.js';

export interface JsonOption {
  readonly json?: boolean;
}

export const jsonOption = (): Option => new Option('--json', 'print JSON');

export { argument };

export function wholeNumber(max: number): (text: string) => number {
  return argument((text) => {
    if (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= max) return Number(text);
    throw new Error(`must be a whole number from 1 to ${max}`);
  });
}

export function configFileOf(command: Command): string | undefined {
  return command.optsWithGlobals<{ config?: string }>().config ?? (process.env.CASTELLAN_CONFIG || undefined);
}

/** As it is typed, such as `token create`. */
const nameOf = (command: Command): string =>
  command.parent?.parent ? `${nameOf(command.parent)} ${command.name()}` : command.name();

/** Runs an admin command. It works on the store itself, so it needs no server. */
export async function withCore<T>(command: Command, work: (core: Core) => Promise<T>): Promise<T> {
  if (command.optsWithGlobals<{ server?: string }>().server !== undefined)
    throw new UsageError(`${nameOf(command)} cannot be run with --server; run it on the CA's host`);
  const { config, warnIfCreated } = readConfigFile(configFileOf(command));
  const { list, dryRun } = command.optsWithGlobals<{ list?: boolean; dryRun?: boolean }>();
  const log = createLog(config.log.level === 'info' ? 'warn' : config.log.level);
  return withoutStrayDirectory(config, { name: nameOf(command), onlyLooks: Boolean(list || dryRun) }, async (used) => {
    const core = await openCore(used, { log });
    return work(core).finally(core.close);
  }).finally(warnIfCreated);
}
