import { join } from 'node:path';
import { writeCertificates } from '../../src/pki/certificate.js';
import { revoke } from '../../src/revocation/revocations.js';
import { scratch } from './directory.js';
import { movableClock, openTestCore, startEmbedded } from './embedded.js';
import { cacerts, makeCa, openssl, opensslVerify, type TestCa } from './openssl.js';
import { testScheduler } from './scheduler.js';

/** A CRL made by `openssl ca`. With no `number` and no `extensions` it is version 1. */
export function opensslCrl(
  { key, cert }: TestCa,
  { number = true, extensions = 'authorityKeyIdentifier=keyid', serials = [] as string[], args = [] as string[] } = {},
) {
  const config = [
    '[ca]\ndefault_ca=ca\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=30',
    number ? 'crlnumber=number' : '',
    extensions && `crl_extensions=extensions\n[extensions]\n${extensions}`,
  ].join('\n');
  const index = serials.map(
    (serial) => `R\t491231000000Z\t250101000000Z\t${serial.toUpperCase()}\tunknown\t/CN=${serial}\n`,
  );
  const cwd = scratch({ key, cert, config, index: index.join(''), number: '01\n' });
  return openssl(['ca', '-gencrl', '-config', 'config', '-keyfile', 'key', '-cert', 'cert', ...args], { cwd });
}

/** OpenSSL's verdict when, like Envoy, it wants a CRL from every CA on the chain. */
export function crlVerdict({ chain }, roots: string, crls: string, now = Date.now()) {
  const file = join(scratch({ crls }), 'crls');
  const at = String(Math.ceil(now / 1000));
  return opensslVerify(writeCertificates(chain), roots, '-crl_check_all', '-CRLfile', file, '-attime', at);
}

export const inDirectory = (ca: TestCa, crls?: string) => ({
  mode: 'intermediate',
  directory: scratch({ ...cacerts(ca), ...(crls !== undefined && { 'ca-crl.pem': crls }) }),
});

let serving: TestCa | undefined;

/** A TLS certificate for loopback, which stays valid by the real clock wherever a test moves the CA's. */
export function loopbackCertificate() {
  serving ??= makeCa({ extensions: ['basicConstraints=CA:FALSE', 'subjectAltName=IP:127.0.0.1'] }, makeCa());
  return serving;
}

/** A CA whose background work runs only at `tick`. */
export async function startCrlCa(settings: Record<string, unknown>, clock = movableClock()) {
  const { key, cert, root } = loopbackCertificate();
  const files = scratch({ key, cert });
  const server = { listen: '127.0.0.1:0', certificate: { key: join(files, 'key'), chain: join(files, 'cert') } };
  const all = { dataDir: scratch(), server, rotation: { auto: false }, ...settings };
  const errors: Record<string, string> = {};
  const log = {
    debug() {},
    warn() {},
    info: ({ topic }, message) => void (message === 'recovered' && delete errors[topic]),
    error: ({ topic }, message) => void Object.assign(errors, { [topic]: message }),
  };
  const ca = await startEmbedded(all, { clock, log, scheduler: testScheduler({ timers: false }) });
  const core = await openTestCore(all, { clock });
  return {
    ...ca,
    request: (options = {}) => ca.request({ roots: root, token: 'web-token', ...options }),
    core,
    clock,
    settings: all,
    problem: () => errors.crl,
    verdict: async (svid, crls?: string) =>
      crlVerdict(svid, await ca.text('/bundle.pem'), crls ?? (await ca.text('/crl.pem')), clock()),
    async revoke(target: string) {
      await revoke(core.store, { by: 'id', target, revokedAt: clock() });
      await ca.tick();
    },
    async after(time: number) {
      clock.advance(time);
      await ca.tick();
    },
  };
}
