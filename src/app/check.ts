import { readRecord, sourcesOf } from '../ca/context.js';
import type { Issuer } from '../ca/issuers/issuer.js';
import { issuersOf } from '../ca/issuers/issuers.js';
import { localIssuer } from '../ca/issuers/local-issuer.js';
import {
  type AuthorityRecord,
  anchorsOf,
  type Generation,
  generationsOf,
  newGeneration,
  rootsOf,
} from '../ca/record.js';
import { tryAsServer } from '../ca/trial.js';
import { trustOf } from '../ca/trust.js';
import { createBundle } from '../pki/bundle.js';
import { createRoot } from '../pki/ca-certificate.js';
import type { Certificate } from '../pki/certificate.js';
import { expiryWarnings } from '../pki/roots.js';
import { generateKey, localSigner } from '../pki/signer.js';
import { explain } from '../runtime/errors.js';
import { formatTime, HOUR } from '../runtime/time.js';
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

  function warn(name: string, details: readonly string[]): void {
    for (const detail of details)
      if (!findings.some((found) => found.detail === detail)) findings.push({ name, result: 'warning', detail });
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
      const { generation } = await snapshot();
      const roots = rootsOf(generation);
      warn(source.origin, [...((await source.check?.(roots)) ?? []), ...expiryWarnings(roots, core.clock())]);
      return `${source.origin} can sign under ${anchorsOf(generation).map(({ name }) => `"${name}"`)}`;
    });
  }
  await attempt('trial leaf', async () => {
    const { generation, issuer, roots = rootsOf(generation) } = await signerToTry(core, record);
    await tryAsServer(issuer, roots, anchorsOf(generation), core);
    warn('chain', [...issuer.warnings, ...expiryWarnings(roots, core.clock())]);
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

  const trust = record ? trustOf(record, core.clock()) : { roots: [], formerRoots: [] };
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
): Promise<{ generation: Generation; issuer: Issuer; roots?: Certificate[] }> {
  if (stored) {
    let record = stored;
    const issuers = issuersOf(core, async (change) => {
      record = change(record);
    });
    const [failure] = (await issuers.poll()).values();
    if (failure) throw failure;
    const issuer = await issuers.issuerFor(record.current);
    return { generation: record.current, issuer, roots: rootsOf(...generationsOf(record)) };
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
