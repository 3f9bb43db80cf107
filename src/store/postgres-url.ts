import type { ConnectionOptions } from 'node:tls';
import type pg from 'pg';
import { parseIntoClientConfig } from 'pg-connection-string';
import { UsageError } from '../runtime/errors.js';

/** One host of a URL. */
export interface Host {
  readonly config: pg.ClientConfig;
  /** The ways to connect to it, in the order to try them. False is plain text. */
  readonly tls: readonly (ConnectionOptions | false)[];
  /** Whether a primary that has been made read-only is passed over. */
  readonly mustBeWritable: boolean;
}

/** An `@` after the host is a sign that part of a password would be read as a name, which errors would then quote. */
const URL_SHAPE = /^(postgres(?:ql)?:\/\/(?:[^/?#]*@)?)([^/?#@]*)(\/[^?@#]*)?(?:\?([^@#]*))?$/;
/** Kept from the parser, whose meaning for them changes between its versions. */
const READ_HERE = /^(sslmode=|uselibpqcompat=|sslrootcert=system$)/;

export function hostsOf(url: string, env: NodeJS.ProcessEnv = process.env): Host[] {
  const [, start, authorities = '', path = '/', query = ''] = URL_SHAPE.exec(url) ?? [];
  if (!start) {
    throw new UsageError(
      'store.url is not of the form postgres://USER:PASSWORD@HOST:PORT/DATABASE; percent-encode any / ? # or @ in its parts',
    );
  }
  const parameters = Object.fromEntries(new URLSearchParams(query));
  const rest = query.split('&').filter((pair) => !READ_HERE.test(pair));
  const ports = parameters.port?.split(',').map(Number) ?? [];
  try {
    return authorities
      .split(',')
      .map((authority) => parseIntoClientConfig(`${start}${authority}${path}?${rest.join('&')}`))
      .flatMap((config) => (config.host ?? '').split(',').map((host) => ({ ...config, host })))
      .map(({ ssl, ...config }, index) => ({
        config: { ...config, port: ports[index] || config.port },
        tls: tlsFor(modeOf(parameters, ssl, env), typeof ssl === 'object' ? ssl : {}),
        mustBeWritable: parameters.target_session_attrs === 'read-write',
      }));
  } catch (cause) {
    throw new UsageError('store.url cannot be used', { cause });
  }
}

type Parameters = Readonly<Record<string, string>>;
type Mode = 'disable' | 'opportunistic' | 'no-verify' | 'verify-ca' | 'verify-full';

/**
 * To libpq, `prefer` and `require` check no certificate and `verify-ca` checks no name. Here they have always checked
 * both, and whoever answers as the database chooses the mesh's roots. So they are weakened only on request.
 */
function modeOf(parameters: Parameters, ssl: pg.ClientConfig['ssl'], env: NodeJS.ProcessEnv): Mode {
  const { sslmode, sslrootcert, uselibpqcompat } = parameters;
  if (!sslmode) {
    if (ssl || sslrootcert) return 'verify-full';
    if (ssl === false || env.PGSSLMODE === 'disable') return 'disable';
    if (env.PGSSLMODE === 'no-verify') return 'no-verify';
    return /^(prefer|require|verify-(ca|full))$/.test(env.PGSSLMODE ?? '') ? 'verify-full' : 'opportunistic';
  }
  if (sslmode === 'disable') return sslmode;
  if (uselibpqcompat !== 'true' || sslrootcert === 'system') return sslmode === 'no-verify' ? sslmode : 'verify-full';
  if (sslmode === 'prefer') return 'opportunistic';
  if (sslmode === 'require') return sslrootcert ? 'verify-ca' : 'no-verify';
  return sslmode === 'verify-ca' ? sslmode : 'verify-full';
}

function tlsFor(mode: Mode, files: ConnectionOptions): Host['tls'] {
  const unverified = { ...files, rejectUnauthorized: false };
  const verified = { ...files, allowPartialTrustChain: files.ca !== undefined };
  switch (mode) {
    case 'disable':
      return [false];
    case 'opportunistic':
      return [unverified, false];
    case 'no-verify':
      return [unverified];
    case 'verify-ca':
      if (!files.ca) throw new Error('sslmode=verify-ca would take any certificate on the Web; set sslrootcert');
      return [{ ...verified, checkServerIdentity: () => undefined }];
    case 'verify-full':
      return [verified];
  }
}
