import { chownSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { explain } from '../../../src/runtime/errors.js';
import { openDatabase } from '../../../src/store/postgres-database.js';
import { postgresStore } from '../../../src/store/postgres-store.js';
import { scratch } from '../../support/directory.js';
import { makeCa } from '../../support/openssl.js';
import { POSTGRES_PASSWORD, type Postgres, sql, startPostgres } from '../../support/postgres.js';
import { freePort } from '../../support/process.js';

let primary: Postgres;
let url: string;
beforeAll(async () => {
  primary = await startPostgres(['fsync = off']);
  url = await primary.database();
});
afterAll(() => primary.stop());

/** `TLS`, `plain`, or why there is no connection. */
async function outcomeOf(target: string) {
  try {
    const database = await openDatabase(() => target, { name: 'test', migrations: [] });
    const encrypted = 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()';
    const [{ ssl }] = await database.query<{ ssl: boolean }>(encrypted).finally(database.close);
    return ssl ? 'TLS' : 'plain';
  } catch (error) {
    return explain(error);
  }
}

describe('a server without TLS', () => {
  test.each([
    ['', /^plain$/],
    ['sslmode=prefer&uselibpqcompat=true', /^plain$/],
    ['sslmode=prefer', /does not support SSL.*set sslmode=disable/],
    ['sslmode=no-verify', /does not support SSL/],
  ])('with "%s" gives %s', async (query, expected) => {
    expect(await outcomeOf(`${url}?${query}`)).toMatch(expected);
  });
});

describe('a server with a certificate for localhost', () => {
  const root = makeCa();
  const intermediate = makeCa({}, root);
  const files = scratch({ root: root.cert, intermediate: intermediate.cert, stranger: makeCa().cert });
  const at = (host: string, query: string) =>
    outcomeOf(`${url.replace('127.0.0.1', host)}?${query.replace('=./', `=${files}/`)}`);
  const UNTRUSTED = /unable to get local issuer.*sslrootcert.*sslmode=no-verify/;

  beforeAll(async () => {
    const { key, chain } = makeCa({ extensions: ['subjectAltName=DNS:localhost'] }, intermediate);
    const { uid, gid } = statSync(primary.data);
    for (const [name, content] of Object.entries({ 'server.key': key, 'server.crt': chain })) {
      writeFileSync(join(primary.data, name), content, { mode: 0o600 });
      chownSync(join(primary.data, name), uid, gid);
    }
    await sql(url, 'ALTER SYSTEM SET ssl = on');
    await primary.stop();
    await primary.start();
  });

  test.each(['allow', 'prefer', 'require', 'verify-ca', 'verify-full', 'misspelt', ''])(
    'has its chain and its name checked under sslmode=%s, as in release 0.1.0, and Node prints no warning',
    async (mode) => {
      const warn = vi.spyOn(process, 'emitWarning');
      expect(await at('localhost', `sslmode=${mode}&sslrootcert=./root`)).toBe('TLS');
      expect(await at('localhost', `sslmode=${mode}&sslrootcert=./stranger`)).toMatch(UNTRUSTED);
      expect(await at('127.0.0.1', `sslmode=${mode}&sslrootcert=./root`)).toMatch(/does not match.*uselibpqcompat/);
      expect(warn).not.toHaveBeenCalled();
    },
  );

  test.each([
    ['', /^TLS$/],
    ['sslmode=disable', /^plain$/],
    ['ssl=0', /^plain$/],
    ['sslmode=no-verify', /^TLS$/],
    ['ssl=true', UNTRUSTED],
    ['sslmode=require', UNTRUSTED],
    ['sslrootcert=system', UNTRUSTED],
    ['sslmode=require&uselibpqcompat=true', /^TLS$/],
    ['sslmode=require&uselibpqcompat=true&sslrootcert=./stranger', UNTRUSTED],
    ['sslmode=verify-ca&uselibpqcompat=true&sslrootcert=./root', /^TLS$/],
    ['sslmode=verify-ca&uselibpqcompat=true&sslrootcert=./intermediate', /^TLS$/],
    ['sslmode=verify-ca&uselibpqcompat=true&sslrootcert=./stranger', UNTRUSTED],
    ['sslmode=verify-ca&uselibpqcompat=true', /set sslrootcert$/],
  ])('reached by address with "%s" gives %s', async (query, expected) => {
    expect(await at('127.0.0.1', query)).toMatch(expected);
  });

  test('is verified under PGSSLMODE=require', async () => {
    vi.stubEnv('PGSSLMODE', 'require');
    onTestFinished(() => void vi.unstubAllEnvs());
    expect(await at('localhost', '')).toMatch(UNTRUSTED);
  });

  test('is reached in plain text by default where pg_hba.conf allows only that', async () => {
    const rules = ['hostnossl plain all 127.0.0.1/32 trust', 'hostssl plain all all reject'];
    const others = ['all', 'replication'].map((database) => `host ${database} all 127.0.0.1/32 scram-sha-256`);
    writeFileSync(join(primary.data, 'pg_hba.conf'), [...rules, ...others].join('\n'));
    await sql(url, 'CREATE DATABASE plain');
    await sql(url, 'SELECT pg_reload_conf()');
    await expect.poll(() => outcomeOf(url.replace(/\w+$/, 'plain'))).toBe('plain');
  });
});

describe('several hosts', () => {
  let standby: Postgres;
  beforeAll(async () => {
    standby = await startPostgres([], primary);
  });
  afterAll(() => standby.stop());
  const on = (...ports: number[]) => url.replace(/@[^/]+/, `@${ports.map((port) => `127.0.0.1:${port}`)}`);

  test('are tried in turn, past one that is down and a standby', async () => {
    const ports = [await freePort(), standby.port, primary.port];
    expect(await outcomeOf(`${on(...ports)}?target_session_attrs=read-write`)).toBe('TLS');
    expect(await outcomeOf(`${url.replace(/@[^/]+/, '@')}?host=${ports.map(() => '127.0.0.1')}&port=${ports}`)).toBe(
      'TLS',
    );
  });

  test('are each named with what is wrong, if none is a primary', async () => {
    const down = await freePort();
    const message = await outcomeOf(on(down, standby.port));
    expect(message).toMatch(new RegExp(`:${down}: connect ECONNREFUSED.*:${standby.port}: it is a standby`));
    expect(message).not.toContain(POSTGRES_PASSWORD);
    expect(await outcomeOf(on(standby.port))).toContain('store.url: it is a standby');
  });

  test('with read-write, a primary that was made read-only is passed over', async () => {
    const fenced = await primary.database();
    await sql(url, `ALTER DATABASE ${fenced.split('/').at(-1)} SET default_transaction_read_only = on`);
    expect(await outcomeOf(fenced)).toBe('TLS');
    expect(await outcomeOf(`${fenced}?target_session_attrs=read-write`)).toContain('it is read-only');
  });

  test('an open store follows a failover', async () => {
    const store = await postgresStore(() => on(primary.port, standby.port));
    onTestFinished(store.close);
    await store.put('token', 'a', 'before');
    await expect.poll(() => sql(on(standby.port), 'SELECT FROM castellan_records')).toHaveLength(1);
    await primary.stop();
    await sql(on(standby.port), 'SELECT pg_promote()');
    await expect.poll(() => store.get('token', 'a')).toMatchObject({ value: 'before' });
    expect(await store.put('token', 'b', 'after')).toBeDefined();
  });
});
