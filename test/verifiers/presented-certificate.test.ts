import { expect, test } from 'vitest';
import { readCertificates } from '../../src/pki/certificate.js';
import { DAY } from '../../src/runtime/time.js';
import { chainValidator } from '../../src/verifiers/presented-certificate.js';
import { WEB } from '../support/castellan.js';
import { makeCa } from '../support/openssl.js';

const root = makeCa();
const intermediate = makeCa({ days: 10 }, root);
const leaf = makeCa({ days: 12, extensions: [`subjectAltName=URI:${WEB}`] }, intermediate);
const casOf = (roots: string, formerRoots = []) => ({ roots: readCertificates(roots), formerRoots, signers: [] });
const connection = () => readCertificates(leaf.chain).map(({ der }) => der);

test("a connection's path is built once, and another connection's afresh", () => {
  const [validate, presented, cas] = [chainValidator(), connection(), casOf(root.cert)];
  const first = validate(presented, cas, Date.now());
  expect(first).toMatchObject({ id: WEB, lapsed: false });
  expect(validate(presented, cas, Date.now() + DAY)).toBe(first);
  expect(validate(connection(), cas, Date.now())).not.toBe(first);
});

test('an open connection lapses with any certificate on its path, and fails if the clock goes behind them', () => {
  const [validate, presented, cas] = [chainValidator(), connection(), casOf(root.cert)];
  validate(presented, cas, Date.now());
  expect(validate(presented, cas, Date.now() + 11 * DAY).lapsed).toBe(true);
  expect(() => validate(presented, cas, Date.now() - DAY)).toThrow(/not (yet )?valid/);
});

test('an open connection lapses when its root is retired, and fails when that is dropped', () => {
  const [validate, presented, next] = [chainValidator(), connection(), makeCa().cert];
  validate(presented, casOf(root.cert), Date.now());
  expect(validate(presented, casOf(next, readCertificates(root.cert)), Date.now()).lapsed).toBe(true);
  expect(() => validate(presented, casOf(next), Date.now())).toThrow('Test Root');
});
