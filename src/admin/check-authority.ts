import { sourcesOf } from '../ca/context.js';
import type { Issuer } from '../ca/issuers/issuer.js';
import { issuerAtStart } from '../ca/issuers/issuers.js';
import { type AuthorityRecord, anchorsOf, generationsOf, newGeneration, rootsOf } from '../ca/record.js';
import type { SourceSnapshot } from '../ca/sources/source.js';
import { first } from '../ca/transitions.js';
import { createBundle } from '../pki/bundle.js';
import { createRoot } from '../pki/ca-certificate.js';
import { expiryWarnings } from '../pki/roots.js';
import { generateKey, localSigner } from '../pki/signer.js';
import { explain } from '../runtime/errors.js';
import { type Finding, runCheck } from '../runtime/health.js';
import { DAY, formatTime } from '../runtime/time.js';
import type { AdminContext } from './context.js';
import { healthChecks, TRIAL } from './health.js';

/** Tries each source, then runs the health checks on the CA that a server would have if it started now. */
export async function checkAuthority(context: AdminContext, stored: AuthorityRecord | undefined): Promise<Finding[]> {
  const { clock, maxTtl } = context;
  const findings: Finding[] = [];
  function warn(name: string, details: readonly string[]): void {
    for (const detail of details)
      if (!findings.some((found) => found.detail === detail)) findings.push({ name, result: 'warning', detail });
  }

  for (const source of sourcesOf(context)) {
    const { snapshot } = source;
    if (!snapshot) continue;
    const run = async (): Promise<string> => {
      const { generation } = await snapshot();
      const roots = rootsOf(generation);
      warn(source.origin, [...((await source.check?.(roots)) ?? []), ...expiryWarnings(roots, clock())]);
      return `${source.origin} can sign under ${anchorsOf(generation).map(({ name }) => `"${name}"`)}`;
    };
    findings.push(await runCheck({ name: source === context.next ? 'authority.next' : 'authority', run }));
  }

  let ca: { record: AuthorityRecord; issuer: Issuer };
  try {
    ca = await (stored ? issuerAtStart(context, stored) : firstCa(context));
  } catch (error) {
    return [...findings, { name: TRIAL, result: 'failed', detail: explain(error) }];
  }
  const { record, issuer } = ca;
  for (const check of healthChecks(context, { record: () => record, issuer: async () => issuer })) {
    findings.push(await runCheck(check));
  }
  if (!stored && context.source.create)
    findings.push({ name: 'root', result: 'ok', detail: 'there is none yet, so the trial used a throwaway root' });
  warn('chain', [...issuer.warnings, ...expiryWarnings(rootsOf(...generationsOf(record)), clock())]);
  if (stored && issuer.notAfter < clock() + maxTtl) {
    warn('chain', [`it expires at ${formatTime(issuer.notAfter)}, so leaves are being shortened`]);
  }
  return findings;
}

async function firstCa(context: AdminContext): Promise<{ record: AuthorityRecord; issuer: Issuer }> {
  const { source, trustDomain, clock } = context;
  if (!source.snapshot && !source.create) throw new Error('no intermediate is installed');
  const { generation, issuer } = (await source.snapshot?.()) ?? (await throwawayRoot(context));
  return { record: first(trustDomain, generation, 0, clock()), issuer };
}

async function throwawayRoot({ trustDomain, clock, issuerFor }: AdminContext): Promise<SourceSnapshot> {
  const now = clock();
  const signer = localSigner(await generateKey('P-256'));
  const root = await createRoot(signer, { trustDomain, now, ttl: 3650 * DAY });
  const issuer = await issuerFor(createBundle({ signer, certificate: root, roots: [root], trustDomain, now }));
  return { generation: newGeneration('self-signed', [root], [root]), issuer };
}
