import pg from 'pg';
import { explain } from '../runtime/errors.js';
import type { Host } from './postgres-url.js';

export const STANDBY = 'it is a standby, whose records may be out of date; use the primary';
const NO_TLS = 'The server does not support SSL connections';

/** The settings that reach the first of `hosts` that is a primary. The host of `last` is tried first. */
export async function findPrimary(
  hosts: readonly Host[],
  timeout: number,
  last?: pg.ClientConfig,
): Promise<pg.ClientConfig> {
  const isLast = ({ config }: Host): number => Number(config.host === last?.host && config.port === last?.port);
  const failures = new Set<string>();
  for (const { config, tls, mustBeWritable } of [...hosts].sort((a, b) => isLast(b) - isLast(a))) {
    const name = hosts.length > 1 ? `${config.host}:${config.port ?? 5432}: ` : '';
    for (const ssl of tls) {
      const client = new pg.Client({ ...config, ssl, connectionTimeoutMillis: timeout, query_timeout: timeout });
      try {
        await client.on('error', () => {}).connect();
        const { rows } = await client.query(
          `SELECT pg_is_in_recovery() AS standby, current_setting('transaction_read_only')::boolean AS read_only`,
        );
        if (!rows[0].standby && !(mustBeWritable && rows[0].read_only)) return { ...config, ssl };
        failures.add(name + (rows[0].standby ? STANDBY : 'it is read-only'));
        break;
      } catch (error) {
        const message = explain(error);
        if (message !== NO_TLS || tls.length === 1) failures.add(name + message + remedyFor(error));
        if (message.includes('timeout')) break;
      } finally {
        void client.end();
      }
    }
  }
  throw new Error([...failures].join('; '));
}

/** People who know libpq do not expect these failures of `prefer`, `require` and `verify-ca`. */
function remedyFor(error: unknown): string {
  const { code = '', message } = error as NodeJS.ErrnoException;
  if (message === NO_TLS) return ' (for plain text, set sslmode=disable)';
  if (code === 'ERR_TLS_CERT_ALTNAME_INVALID') return ' (to skip the name, set sslmode=verify-ca&uselibpqcompat=true)';
  if (!/SELF_SIGNED|UNABLE_TO_(GET_ISSUER|VERIFY)/.test(code)) return '';
  return " (name the server's CA in sslrootcert or, to encrypt without verifying, set sslmode=no-verify)";
}
