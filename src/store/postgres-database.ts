import pg from 'pg';
import { UsageError } from '../runtime/errors.js';
import { singleFlight } from '../runtime/once.js';
import type { Secret } from '../runtime/settings.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import { pendingMigrations } from './migrations.js';
import { findPrimary, STANDBY } from './postgres-primary.js';
import { hostsOf } from './postgres-url.js';

export type Query = <Row extends object>(sql: string, values?: unknown[]) => Promise<Row[]>;

export interface Database {
  /** One statement, committed by itself. */
  readonly query: Query;
  /** A transaction whose statements may take minutes, for work that no request waits for. */
  patiently<T>(work: (query: Query) => Promise<T>): Promise<T>;
  close(): Promise<void>;
}

/** A set of tables with a version of its own. */
export interface Schema {
  readonly name: string;
  readonly migrations: readonly string[];
}

const CONNECTIONS = 4;
const TIMEOUT = 5 * SECOND;
const PATIENT_TIMEOUT = 5 * MINUTE;
/** The server's own timeout comes first and ends the work. Ours is for a server that has stopped answering. */
const GRACE = SECOND;
/** Arbitrary, but the same in every release. */
const MIGRATION_LOCK = 0x63617374;
const UNDEFINED_TABLE = '42P01';

async function prepareSession(client: pg.ClientBase): Promise<void> {
  // A commit must be on disk before it is reported. A stronger setting, for a standby's sake, is kept.
  const { rows } = await client.query(
    `SELECT pg_is_in_recovery() AS standby,
            set_config('statement_timeout', '${TIMEOUT}', false),
            set_config('idle_in_transaction_session_timeout', '${MINUTE}', false),
            set_config('jit', 'off', false),
            set_config('default_transaction_isolation', 'read committed', false),
            set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)`,
  );
  if (rows[0].standby) throw new Error(STANDBY);
}

/** Connects, and brings `schema` up to date. A connection that fails is dropped, and the next call makes another. */
export async function openDatabase(url: Secret, schema: Schema): Promise<Database> {
  const pool = new pg.Pool({
    max: CONNECTIONS,
    connectionTimeoutMillis: TIMEOUT,
    query_timeout: TIMEOUT + GRACE,
    idleTimeoutMillis: MINUTE,
    allowExitOnIdle: true,
    application_name: 'castellan',
    // Times and counts are far below 2^53.
    types: {
      getTypeParser: (type: number) => (type === pg.types.builtins.INT8 ? Number : pg.types.getTypeParser(type)),
    },
    onConnect: prepareSession,
  });
  // Whoever is using a connection hears of its failure from the query, and an idle one leaves the pool by itself.
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));

  /** Done afresh for a new connection, so that a changed password or a failover is picked up. */
  const choosePrimary = singleFlight(async () => {
    Object.assign(pool.options, await findPrimary(hostsOf(url()), TIMEOUT, pool.options));
  });

  /** Tables that were dropped under us, so that what replicas hold can be written back. Another may be first. */
  const recreateTables = singleFlight(() => migrate(database, schema, true).catch(() => {}));

  async function connected<T>(timeout: number, work: (query: Query) => Promise<T>): Promise<T> {
    let client: pg.PoolClient | undefined;
    try {
      if (pool.idleCount === 0 && pool.totalCount < CONNECTIONS) await choosePrimary();
      const session = await pool.connect();
      client = session;
      const result = await work(async (text, values) => {
        const statement = { text, values, query_timeout: timeout + GRACE };
        return (await session.query(statement)).rows;
      });
      session.release();
      return result;
    } catch (cause) {
      // Ending the connection also rolls back its transaction.
      client?.release(true);
      if (cause instanceof UsageError) throw cause;
      if ((cause as pg.DatabaseError).code === UNDEFINED_TABLE) void recreateTables();
      throw new Error('cannot use the PostgreSQL database in store.url', { cause });
    }
  }

  const database: Database = {
    query: (sql, values) => connected(TIMEOUT, (query) => query(sql, values)),
    patiently: (work) =>
      connected(PATIENT_TIMEOUT, async (query) => {
        await query(`BEGIN; SET LOCAL statement_timeout = ${PATIENT_TIMEOUT}`);
        const result = await work(query);
        await query('COMMIT');
        return result;
      }),
    close: () => pool.end(),
  };
  try {
    await migrate(database, schema);
    return database;
  } catch (error) {
    await database.close();
    throw error;
  }
}

async function migrate(database: Database, { name, migrations }: Schema, dropped = false): Promise<void> {
  async function version(query: Query): Promise<number> {
    if (dropped) return 0;
    const tables = await query(
      `SELECT FROM pg_tables WHERE tablename = 'castellan_schema' AND schemaname = ANY (current_schemas(false))`,
    );
    if (tables.length === 0) return 0;
    const [row] = await query<{ version: number }>('SELECT version FROM castellan_schema WHERE name = $1', [name]);
    return row?.version ?? 0;
  }

  // An ordinary start takes no lock, and needs no right to create tables.
  if ((await version(database.query)) === migrations.length) return;
  await database.patiently(async (query) => {
    await query('SELECT pg_advisory_xact_lock($1)', [MIGRATION_LOCK]);
    const pending = pendingMigrations(migrations, await version(query));
    await query('CREATE TABLE IF NOT EXISTS castellan_schema (name text PRIMARY KEY, version integer NOT NULL)');
    for (const migration of pending) await query(migration);
    await query('INSERT INTO castellan_schema VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET version = $2', [
      name,
      migrations.length,
    ]);
  });
}
