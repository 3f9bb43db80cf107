import { renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { secretsPath } from '../../../src/kubernetes/secrets.js';
import { staticTokens } from '../../support/castellan.js';
import { installChart } from '../../support/chart.js';
import { startCluster, type TestCluster } from '../../support/cluster.js';
import { scratch } from '../../support/directory.js';
import { openTestCore } from '../../support/embedded.js';
import { sql, startPostgres } from '../../support/postgres.js';
import { copyOf, putBack } from '../../support/store-damage.js';
import { DAMAGES, type DrilledStore, drill } from './drill.js';

function drillEach(open: () => Promise<DrilledStore>) {
  test.each(DAMAGES)(
    'when it is %s under load, no handshake fails, nobody gets another root, and an alert fires',
    async (damage) => {
      const { roots, given, failures } = await drill(await open(), damage);
      expect(given).toEqual([roots]);
      expect(failures).toEqual([]);
    },
  );
}

describe('SQLite', () =>
  drillEach(async () => {
    const dataDir = scratch();
    const keystore = { type: 'file', directory: join(dataDir, 'keys') };
    function run(statement: string, ...values: string[]) {
      const database = new Database(join(dataDir, 'state.db'));
      database.prepare(statement).run(...values);
      database.close();
    }
    return {
      settings: { dataDir, keystore },
      remove: async () => rmSync(dataDir, { recursive: true, maxRetries: 5 }),
      empty: async () => run('DELETE FROM records'),
      async copy() {
        const copy = scratch();
        run('VACUUM INTO ?', join(copy, 'state.db'));
        return {
          detach: async () => ({ dataDir: copy, keystore }),
          swapIn: async () => renameSync(join(copy, 'state.db'), join(dataDir, 'state.db')),
        };
      },
    };
  }));

describe('PostgreSQL', () =>
  drillEach(async () => {
    const primary = await startPostgres();
    const own = await primary.database();
    const standby = await startPostgres([], primary);
    onTestFinished(() => Promise.all([primary.stop(), standby.stop()]));
    const standbys = own.replace(`:${primary.port}/`, `:${standby.port}/`);
    const both = own.replace(`:${primary.port}/`, `:${primary.port},127.0.0.1:${standby.port}/`);
    const keystore = { type: 'file', directory: scratch() };
    const settingsFor = (url: string) => ({ store: { type: 'postgres', url }, keystore });
    return {
      settings: settingsFor(both),
      remove: () => sql(own, 'DROP SCHEMA public CASCADE; CREATE SCHEMA public'),
      empty: () => sql(own, 'TRUNCATE castellan_records, castellan_certificates'),
      /** The standby is promoted while it is behind, and the replicas fail over to it when the primary dies. */
      async copy() {
        const [{ position }] = await sql(own, 'SELECT pg_current_wal_lsn() AS position');
        await expect
          .poll(() => sql(standbys, 'SELECT pg_last_wal_replay_lsn() >= $1 AS caught', [position]))
          .toEqual([{ caught: true }]);
        await sql(standbys, 'SELECT pg_promote()');
        return { detach: async () => settingsFor(standbys), swapIn: primary.stop };
      },
    };
  }));

describe('Kubernetes', () => {
  let cluster: TestCluster;
  let count = 0;
  beforeAll(async () => {
    cluster = await startCluster();
  });
  afterAll(() => cluster?.stop());

  drillEach(async () => {
    const namespace = `ca-${++count}`;
    const off = { enabled: false };
    const config = { verifiers: [staticTokens()], controllers: { rootConfigMap: off, istiodTls: off } };
    const { settings } = await installChart(cluster, { namespace, values: { config } });
    const deleteSecrets = (labelSelector?: string) =>
      cluster.admin.request('DELETE', secretsPath(namespace), { query: { labelSelector } });
    return {
      settings,
      remove: () => deleteSecrets(),
      empty: () => deleteSecrets('castellan/kind'),
      async copy() {
        const aside = { ...settings, store: { type: 'sqlite' }, dataDir: scratch() };
        const [{ store }, copy] = [await openTestCore(settings), await openTestCore(aside)];
        await putBack(copy.store, await copyOf(store));
        return { detach: async () => aside, swapIn: async () => putBack(store, await copyOf(copy.store)) };
      },
    };
  });
});
