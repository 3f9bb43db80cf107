import { X509Certificate } from 'node:crypto';
import { beforeAll, expect, test } from 'vitest';
import { provenIssuer } from '../../src/ca/issuers/proven-issuer.js';
import { readCaFiles } from '../../src/ca/sources/ca-files.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { readCsr } from '../../src/pki/csr.js';
import { PkiError } from '../../src/pki/error.js';
import { leafSigner } from '../../src/pki/leaf.js';
import { writePem } from '../../src/pki/pem.js';
import { localSigner, writePrivateKey } from '../../src/pki/signer.js';
import { explain } from '../../src/runtime/errors.js';
import { HOUR } from '../../src/runtime/time.js';
import { scratch } from '../support/directory.js';
import { buildGo } from '../support/interop.js';
import { certificateOf, keyOf } from '../support/pki.js';
import { mustRun, run } from '../support/process.js';
import { fromCargo } from '../support/programs.js';
import { type Chain, chainTable } from './chain-table.js';

// What Castellan says of a CA, held to what Go, rustls-webpki and OpenSSL say of a leaf under it.

const names = { id: 'spiffe://cluster.local/castellan', hosts: ['localhost'] };
const csr = readCsr(await createCsr(localSigner(keyOf('P-256'))));

/** How our messages name each peer. */
const PEERS = { go: /\bGo\b/, webpki: /rustls-webpki/, openssl: /OpenSSL/ };

interface Row extends Chain {
  /** Undefined if Castellan accepts the CA. */
  refusal?: string;
  warnings: readonly string[];
  sent: string[];
  verdicts: Record<string, string>;
}
let rows: Row[];

async function castellanOn({ key, chain, roots }: Chain) {
  const files = { 'tls.key': writePrivateKey(key), 'tls.crt': chain.join(''), 'ca.crt': roots.join('') };
  try {
    const bundle = readCaFiles(files, { origin: 'ca', trustDomain: 'cluster.local', now: Date.now() });
    const { warnings } = await provenIssuer(bundle, { clock: Date.now, serverId: names.id, serverHosts: names.hosts });
    return { warnings };
  } catch (error) {
    if (!(error instanceof PkiError)) throw error;
    return { refusal: explain(error), warnings: [] };
  }
}

/** The leaf that Castellan would issue if it checked nothing, and what goes with it. */
async function sentUnder({ key, chain, roots }: Chain) {
  const validity = { notBefore: Date.now() - HOUR, notAfter: Date.now() + HOUR };
  const sign = leafSigner({ signer: localSigner(key), certificate: certificateOf(chain[0]) });
  const leaf = await sign({ serial: '01', csr, ...names, ...validity });
  return [writePem('CERTIFICATE', leaf), ...chain.filter((pem) => !roots.includes(pem))];
}

async function verdictsOf(program: string) {
  const list = (pems: string[]) => pems.map((pem) => new X509Certificate(pem).raw.toString('hex')).join();
  const input = rows.map(({ sent, roots }) => `${list(sent)} ${list(roots)}\n`).join('');
  return (await mustRun(program, [], { input })).trimEnd().split('\n');
}

async function opensslOn({ sent, roots }: Row, ...args: string[]) {
  const cwd = scratch({ sent: sent.join(''), roots: roots.join('') });
  const trust = ['-no-CApath', '-no-CAstore', '-CAfile', 'roots', '-untrusted', 'sent'];
  const { code, stderr } = await run('openssl', ['verify', ...trust, '-purpose', 'sslclient', ...args, 'sent'], {
    cwd,
  });
  return code === 0 ? 'ok' : stderr;
}

beforeAll(async () => {
  rows = [];
  for (const chain of chainTable())
    rows.push({ ...chain, ...(await castellanOn(chain)), sent: await sentUnder(chain), verdicts: {} });
  const go = await verdictsOf(await buildGo('chains'));
  const webpki = await verdictsOf(await fromCargo('webpki', 'verify-chains'));
  expect([go.length, webpki.length]).toEqual([rows.length, rows.length]);
  for (const [i, row] of rows.entries()) {
    row.verdicts = { go: go[i], webpki: webpki[i] };
    // A CA that is accepted has been through OpenSSL already, in the trial.
    const said = [row.refusal, ...row.warnings].join();
    if (row.refusal || PEERS.openssl.test(said)) row.verdicts.openssl = await opensslOn(row);
    if (/strict verifiers/.test(said)) row.verdicts.strict = await opensslOn(row, '-x509_strict');
  }
});

const refusers = ({ verdicts }: Row) => Object.keys(verdicts).filter((peer) => verdicts[peer] !== 'ok');
const report = (wrong: Row[]) =>
  wrong.map(({ title, refusal, warnings, verdicts }) => `${title}: ${JSON.stringify({ refusal, warnings, verdicts })}`);

test('the table has chains that are refused, that are warned of, and that pass', () => {
  const kinds = rows.map(({ refusal, warnings }) => (refusal ? 'refused' : warnings.length > 0 ? 'warned' : 'passed'));
  for (const kind of ['refused', 'warned', 'passed'])
    expect(kinds.filter((found) => found === kind).length, kind).toBeGreaterThan(100);
});

test.each(['go', 'webpki'])('a CA that %s refuses is refused, or has a warning that names that peer', (peer) => {
  const silent = (row: Row) => !row.refusal && !PEERS[peer].test(row.warnings.join());
  expect(report(rows.filter((row) => refusers(row).includes(peer) && silent(row)))).toEqual([]);
});

test.each(Object.entries({ ...PEERS, strict: /strict verifiers/ }))(
  'a message names %s only if that peer refuses the chain',
  (peer, pattern) => {
    const blames = ({ refusal, warnings }: Row) => pattern.test([refusal, ...warnings].join());
    expect(report(rows.filter((row) => blames(row) && !refusers(row).includes(peer)))).toEqual([]);
  },
);

test('a CA that every peer accepts is neither refused nor warned of', () => {
  expect(report(rows.filter((row) => refusers(row).length === 0 && (row.refusal || row.warnings.length > 0)))).toEqual(
    [],
  );
});
