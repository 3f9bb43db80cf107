import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { openCore } from '../src/app/core.js';
import { openCrls } from '../src/app/crls.js';
import { openAuthority } from '../src/ca/authority.js';
import { loadConfig } from '../src/config/load.js';
import { keyIdOf } from '../src/pki/leaf.js';
import { newLineage, newSerial } from '../src/pki/serial.js';
import { revoke } from '../src/revocation/revocations.js';
import { DAY } from '../src/runtime/time.js';

// How long revoking holds up the event loop, on a large SQLite ledger. Run it with `npx tsx bench/crl.ts`.

const CERTIFICATES = 200_000;
const IDENTITIES = 10_000;
const REVOKED_IDENTITIES = 350;
const BATCH = 10_000;

const dataDir = mkdtempSync(join(tmpdir(), 'castellan-bench-'));
const audit = { file: join(dataDir, 'audit.log') };
const core = await openCore(loadConfig({ dataDir, audit, crl: { sign: true }, log: { level: 'silent' } }));
try {
  const [authority, publisher] = [await openAuthority(core), await openCrls(core)];
  await publisher.refresh(authority.view());
  const [issuerKeyId = ''] = authority.view().trust.roots.map((root) => keyIdOf(root).toString('hex'));
  const idOf = (n: number): string => `spiffe://cluster.local/ns/bench/sa/${n % IDENTITIES}`;
  const now = Date.now();
  const shared = { hosts: [], issuedAt: now, keyType: 'P-256', keyHash: 'ab'.repeat(32), issuerKeyId, epoch: 1 };
  for (let from = 0; from < CERTIFICATES; from += BATCH) {
    const entries = Array.from({ length: BATCH }, (_, index) => {
      const [n, lineage] = [from + index, newLineage()];
      const caller = { verifier: 'bench', principal: idOf(n), requestId: String(n) };
      return { ...shared, ...caller, serial: newSerial(now, lineage), id: idOf(n), lineage, notAfter: now + DAY + n };
    });
    await core.ledger?.append(entries);
  }
  for (let n = 0; n < REVOKED_IDENTITIES; n++) await revoke(core.store, { by: 'id', target: idOf(n), revokedAt: now });

  const delays = monitorEventLoopDelay({ resolution: 1 });
  delays.enable();
  await sleep(20);
  const began = performance.now();
  await publisher.refresh(authority.view());
  const took = performance.now() - began;
  await sleep(20);
  const named = publisher.current()?.crls[0]?.crl.entries().length;
  console.log(`${named} entries in ${Math.round(took)} ms; the longest stall was ${Math.round(delays.max / 1e6)} ms`);
} finally {
  await core.close();
  rmSync(dataDir, { recursive: true });
}
