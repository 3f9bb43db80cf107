import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Config } from '../config/schema.js';

// Opening the SQLite store makes the data directory. A command that was run in the wrong place must not leave one.

const ONLY_LOOK = /^(status|check|access check|bundle|certs .*|.* (list|status))$/;
const NEED_A_CA = /^(revoke|token revoke|machines forget|rotate.*|jwt rotate|backup|export istio)$/;

export const lacksDataDirectory = ({ store, dataDir }: Config): boolean =>
  store.type === 'sqlite' && !existsSync(dataDir);

/** Runs `work` with `config`, unless that would make a data directory for which the command `name` has no use. */
export async function withoutStrayDirectory<T>(
  config: Config,
  { name, onlyLooks }: { readonly name: string; readonly onlyLooks: boolean },
  work: (config: Config) => Promise<T>,
): Promise<T> {
  if (!lacksDataDirectory(config)) return work(config);
  if (!onlyLooks && !ONLY_LOOK.test(name)) {
    // In the other modes the settings supply a CA.
    if (NEED_A_CA.test(name) && config.authority.mode === 'self-signed') {
      throw new Error(
        `there is no CA in ${config.dataDir}, which does not exist; check --config, or run \`castellan serve\``,
      );
    }
    return work(config);
  }
  const dataDir = temporaryBeside(config.dataDir);
  try {
    return await work({ ...config, dataDir });
  } finally {
    rmSync(dataDir, { recursive: true, force: true });
  }
}

/** On the disk that `dataDir` would be on, so that `check` fails where `serve` would. */
function temporaryBeside(dataDir: string): string {
  let parent = dirname(dataDir);
  while (!existsSync(parent)) parent = dirname(parent);
  try {
    return mkdtempSync(join(parent, '.castellan-'));
  } catch (cause) {
    throw new Error(`the data directory ${dataDir} does not exist, and cannot be made; check --config`, { cause });
  }
}
