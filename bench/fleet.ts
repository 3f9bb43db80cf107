import { randomBytes, randomUUID } from 'node:crypto';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { openCore } from '../src/app/core.js';
import { ensureRecord } from '../src/ca/continuity/creation.js';
import { loadConfig } from '../src/config/load.js';
import { enrolments } from '../src/enrolment/enrolments.js';
import { latestCertificates, shortCaId } from '../src/enrolment/latest-certificates.js';
import { renewalRecords } from '../src/enrolment/renewals.js';
import { newLineage, newSerial } from '../src/pki/serial.js';
import { DAY, HOUR } from '../src/runtime/time.js';
import type { Store } from '../src/store/store.js';

/** Makes a CA in SQLite with `size` machines. Each has renewed many times. One in a hundred is overdue, and one in a thousand cloned. */
export async function generateFleet(dataDir: string, size: number): Promise<void> {
  const core = await openCore(await loadConfig({ dataDir, log: { level: 'silent' } }));
  const { epoch, current } = await ensureRecord(core).finally(core.close);
  // In one transaction, since the store would wait for the disk after each record.
  const database = new Database(join(dataDir, 'state.db'));
  const insert = database.prepare('INSERT INTO records VALUES (?, ?, ?, ?)');
  const put: Store['put'] = async (kind, name, value) => void insert.run(kind, name, value, randomUUID());
  const store = { put } as Store;
  const [machines, renewals, certificates] = [enrolments(store), renewalRecords(store), latestCertificates(store)];
  const [now, root] = [Date.now(), shortCaId(current.anchors[0])];
  const hex = (octets: number) => randomBytes(octets).toString('hex');

  database.exec('BEGIN');
  for (const [index, name] of Array.from({ length: size }, newLineage).sort().entries()) {
    const enrolledAt = now - 30 * DAY + Math.floor(Math.random() * DAY);
    const seenAt = now - (index % 100 === 0 ? 20 : 1) * HOUR;
    const identity = { id: `spiffe://cluster.local/vm/host-${index}`, principal: `join-token:${hex(8)}` };
    const presented = Array.from({ length: 8 }, () => ({ serial: newSerial(seenAt, name), issuedAt: seenAt }));
    const superseded = index % 1000 === 1 ? { serial: presented[0].serial, address: '192.0.2.1', at: now } : undefined;
    await machines.put(name, { ...identity, attributes: {}, enrolledAt, seenAt, keys: [hex(32), hex(32)] });
    await renewals.put(name, { enrolledAt, presented, superseded });
    await certificates.put(name, { issuedAt: seenAt, notAfter: seenAt + DAY, epoch, root });
  }
  database.exec('COMMIT').close();
}
