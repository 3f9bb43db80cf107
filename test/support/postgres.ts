import { execFileSync } from 'node:child_process';
import { appendFileSync, chownSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { scratch } from './directory.js';
import { freePort, launch, mustRun, type Process } from './process.js';
import { fromConda } from './programs.js';

export const POSTGRES_PASSWORD = 'not-for-any-log';
const DEBIAN_HOME = '/usr/lib/postgresql';

async function program(name: string) {
  try {
    return join(DEBIAN_HOME, readdirSync(DEBIAN_HOME).sort().at(-1) ?? '', 'bin', name);
  } catch {
    return fromConda('postgresql=15', name);
  }
}

/** PostgreSQL refuses to run as root. */
function account() {
  if (process.getuid?.() !== 0) return undefined;
  const [uid, gid] = ['-u', '-g'].map((flag) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' })));
  return { uid, gid };
}

export async function sql(url: string, text: string, values?: unknown[]) {
  const client = new pg.Client(url).on('error', () => {});
  await client.connect();
  try {
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

/** A real server on a free loopback port. `settings` are lines of postgresql.conf. A standby streams from `standbyOf`. */
export async function startPostgres(settings: string[] = [], standbyOf?: { port: number }) {
  const directory = scratch({ password: POSTGRES_PASSWORD });
  const user = account();
  if (user) for (const path of [directory, join(directory, 'password')]) chownSync(path, user.uid, user.gid);
  const options = { ...user, cwd: directory };
  const data = join(directory, 'data');
  const terms = ['-U', 'castellan', '--pwfile', 'password', '-A', 'scram-sha-256', '-E', 'UTF8', '--no-locale', '-N'];
  if (standbyOf) {
    const primary = `postgres://castellan:${POSTGRES_PASSWORD}@127.0.0.1:${standbyOf.port}`;
    await mustRun(await program('pg_basebackup'), ['-D', data, '-d', primary, '-R', '-N', '-c', 'fast'], options);
  } else await mustRun(await program('initdb'), ['-D', data, ...terms], options);
  const port = await freePort();
  const lines = [`listen_addresses = '127.0.0.1'`, `port = ${port}`, `unix_socket_directories = ''`, ...settings];
  appendFileSync(join(data, 'postgresql.auto.conf'), `${lines.join('\n')}\n`);

  const urlOf = (database: string) => `postgres://castellan:${POSTGRES_PASSWORD}@127.0.0.1:${port}/${database}`;
  let server: Process;
  let databases = 0;
  async function start() {
    server = launch(await program('postgres'), ['-D', data], options);
    await server.until(() => sql(urlOf('postgres'), 'SELECT 1'));
  }
  await start();

  return {
    port,
    data,
    start,
    /** With no checkpoint, as in a crash: the next start has to replay the log. */
    stop: () => server.stop('SIGQUIT'),
    /** Gives the URL of a new, empty database. */
    async database() {
      const name = `test_${++databases}`;
      await sql(urlOf('postgres'), `CREATE DATABASE ${name}`);
      return urlOf(name);
    },
  };
}
