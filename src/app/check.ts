import { readRecord, sourcesOf } from '../ca/context.js';
import type { Issuer } from '../ca/issuers/issuer.js';
import { issuersOf } from '../ca/issuers/issuers.js';
import { localIssuer } from '../ca/issuers/local-issuer.js';
import { type AuthorityRecord, anchorsOf, type Generation, newGeneration } from '../ca/record.js';
import { trustOf } from '../ca/trust.js';
import { svidOf } from '../client/svid.js';
import { createBundle } from '../pki/bundle.js';
import { createRoot } from '../pki/ca-certificate.js';
import { writeCertificates } from '../pki/certificate.js';
import { createCsr } from '../pki/create-csr.js';
import { readCsr } from '../pki/csr.js';
import { newLineage } from '../pki/serial.js';
import { generateKey, localSigner } from '../pki/signer.js';
import { explain } from '../runtime/errors.js';
import { formatTime, HOUR, MINUTE, wholeSeconds } from '../runtime/time.js';
import { fromFiles } from '../server/serving-files.js';
import { openVerifier } from '../verifiers/registry.js';
import { checkKeyStore } from './check-key-store.js';
import type { Core } from './core.js';
import { checkFederation } from './federation.js';

export interface Finding {
  readonly name: string;
  readonly result: 'ok' | 'warning' | 'failed';
  readonly detail: string;
}

/** Tries everything that serving depends on. It creates no root and changes no record. */
export async function check(core: Core): Promise<Finding[]> {
  const { config, ledger } = core;
  const findings: Finding[] = [];
  async function attempt(name: string, task: () => Promise<string>): Promise<boolean> {
    const finding = await task().then(
      (detail): Finding => ({ name, result: 'ok', detail }),
      (error: unknown): Finding => ({ name, result: 'failed', detail: explain(error) }),
    );
    findings.push(finding);
    return finding.result === 'ok';
  }

  let record: AuthorityRecord | undefined;
  const storeWorks = await attempt('store', async () => {
    record = await readRecord(core);
    await ledger?.find({ limit: 1 });
    return `${config.store.type}: ${record ? `the CA is ${record.phase}` : 'there is no CA in it yet'}`;
  });
  if (!storeWorks) return findings;

  if (sourcesOf(core).some(({ snapshot }) => !snapshot)) {
    await attempt('key store', () => checkKeyStore(core, record !== undefined));
  }
  for (const source of sourcesOf(core)) {
    const { snapshot } = source;
    if (!snapshot) continue;
    await attempt(source === core.next ? 'authority.next' : 'authority', async () => {
      const { generation, issuer } = await snapshot();
      await source.check?.();
      for (const detail of issuer.signers.at(-1)?.warnings ?? [])
        findings.push({ name: source.origin, result: 'warning', detail });
      return `${source.origin} can sign under ${anchorsOf(generation).map(({ name }) => `"${name}"`)}`;
    });
  }
  await attempt('trial leaf', async () => {
    const { generation, issuer } = await signerToTry(core, record);
    await issueTrialLeaf(core, generation, issuer);
    if (issuer.notAfter < core.clock() + core.maxTtl && record) {
      findings.push({
        name: 'chain',
        result: 'warning',
        detail: `it expires at ${formatTime(issuer.notAfter)}, so leaves are being shortened`,
      });
    }
    return record || core.source.snapshot ? 'issued and verified' : 'issued and verified under a throwaway root';
  });
  const renews = config.verifiers.some(({ type }) => type === 'client-certificate');
  if (renews && !ledger && sourcesOf(core).some(({ mode }) => mode === 'ra')) {
    const detail =
      'an RA needs a ledger to tell an enrolled machine by its certificate; use the sqlite or postgres store';
    findings.push({ name: 'renewal', result: 'warning', detail });
  }
  const files = config.server.certificate;
  if (files) {
    await attempt(
      'server.certificate',
      async () => `valid until ${formatTime((await fromFiles(files, core.clock)()).notAfter)}`,
    );
  }
  const alarm = record && (await core.rotation.plan(record).catch(() => undefined))?.alarm;
  if (alarm) findings.push({ name: 'rotation', result: 'warning', detail: alarm });

  const trust = record ? trustOf(record) : { roots: [], formerRoots: [] };
  if (config.federation.endpoint || config.federation.peers.length > 0)
    await attempt('federation', () => checkFederation(core, trust.roots));
  for (const settings of config.verifiers) {
    await attempt(`verifier ${settings.type}`, async () => {
      const verifier = await openVerifier(settings, { ...core, trust: () => trust });
      try {
        await verifier.check?.();
        return verifier.check ? 'reached' : 'configured';
      } finally {
        await verifier.close?.();
      }
    });
  }
  return findings;
}

/** The issuer that `serve` would use now. */
async function signerToTry(
  core: Core,
  stored: AuthorityRecord | undefined,
): Promise<{ generation: Generation; issuer: Issuer }> {
  if (stored) {
    let record = stored;
    const issuers = issuersOf(core, async (change) => {
      record = change(record);
    });
    const [failure] = (await issuers.poll()).values();
    if (failure) throw failure;
    return { generation: record.current, issuer: await issuers.issuerFor(record.current) };
  }
  if (core.source.snapshot) return core.source.snapshot();
  if (!core.source.create) throw new Error('no intermediate is installed');
  const { trustDomain } = core;
  const now = core.clock();
  const signer = localSigner(await generateKey('P-256'));
  const root = await createRoot(signer, { trustDomain, now, ttl: HOUR });
  const issuer = localIssuer(createBundle({ signer, certificate: root, roots: [root], trustDomain, now }));
  return { generation: newGeneration('self-signed', [root], [root]), issuer };
}

/** The leaf is for the server's own names, which shows that those can be issued too. Its key is thrown away. */
async function issueTrialLeaf({ config, clock }: Core, generation: Generation, issuer: Issuer): Promise<void> {
  const { id, names, certificate } = config.server;
  const hosts = certificate ? [] : names;
  const key = await generateKey('P-256');
  const csr = readCsr(await createCsr(localSigner(key), { uris: [id], hosts }));
  const now = clock();
  const notAfter = wholeSeconds(Math.min(now + 15 * MINUTE, issuer.notAfter));
  const anchors = anchorsOf(generation);
  const { chain } = await issuer.issue({ id, hosts, csr, lineage: newLineage(), now, notAfter, anchors });
  svidOf(key, { chain, roots: writeCertificates(anchors) });
}
