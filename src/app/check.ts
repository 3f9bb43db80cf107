import { checkAuthority } from '../admin/check-authority.js';
import { checkMesh } from '../admin/check-mesh.js';
import { checkContinuity, checkStore } from '../admin/check-store.js';
import { sourcesOf } from '../ca/context.js';
import { doubtOfSharing } from '../ca/rotation/shared-root.js';
import { trustOf } from '../ca/trust.js';
import { distributes } from '../distribution/settings.js';
import { anyController } from '../istio/controllers/settings.js';
import { mintsJwts } from '../jwt/settings.js';
import { type Finding, type HealthCheck, runCheck } from '../runtime/health.js';
import { formatTime } from '../runtime/time.js';
import { descriptorWarning } from '../server/descriptors.js';
import { fromFiles } from '../server/serving-files.js';
import { openVerifier } from '../verifiers/registry.js';
import { checkAuditFile, checkListeners } from './check-host.js';
import { checkKeyStore } from './check-key-store.js';
import { policyWarnings } from './check-policy.js';
import type { Core } from './core.js';
import { checkCrls } from './crls.js';
import { checkFederation } from './federation.js';

/** Tries whatever would stop `serve` or its first request. It creates no root and leaves every record as it was. */
export async function check(core: Core): Promise<Finding[]> {
  const { config, ledger, clock } = core;
  const { record, finding } = await checkStore(core);
  const findings = [finding];
  if (finding.result === 'failed') return findings;
  const attempt = async (name: string, run: HealthCheck['run']) => void findings.push(await runCheck({ name, run }));

  if (sourcesOf(core).some(({ snapshot }) => !snapshot) || mintsJwts(config.jwt)) {
    await attempt('key store', () => checkKeyStore(core, record !== undefined));
  }
  // It asks the key store too, and one fault is enough to report.
  if (findings.every(({ result }) => result === 'ok')) await attempt('continuity', () => checkContinuity(core, record));
  findings.push(...(await checkAuthority(core, record)));
  const sharing = record && (await doubtOfSharing(core, record));
  if (sharing) findings.push({ name: 'shared root', result: 'warning', detail: sharing });
  for (const detail of policyWarnings(config)) findings.push({ name: 'policy', result: 'warning', detail });
  await attempt('crl', () => checkCrls(core));
  const renews = config.verifiers.some(({ type }) => type === 'client-certificate');
  if (renews && !ledger && sourcesOf(core).some(({ mode }) => mode === 'ra')) {
    const detail =
      'an RA needs a ledger to tell an enrolled machine by its certificate; use the sqlite or postgres store';
    findings.push({ name: 'renewal', result: 'warning', detail });
  }

  const trust = record ? trustOf(record, clock()) : { roots: [], formerRoots: [] };
  findings.push(...(await checkListeners(config, trust.roots)));
  const lowered = descriptorWarning(config.limits.connections);
  if (lowered) findings.push({ name: 'limits.connections', result: 'warning', detail: lowered });
  const { certificate } = config.server;
  const { file: auditFile } = config.audit;
  if (certificate) {
    await attempt(
      'server.certificate',
      async () => `valid until ${formatTime((await fromFiles(certificate, clock)()).notAfter)}`,
    );
  }
  if (auditFile) await attempt('audit.file', () => checkAuditFile(auditFile));
  if (anyController(config.controllers)) {
    await attempt('controllers', async () => {
      const cluster = await core.kubernetes();
      await cluster.now();
      return `reached ${cluster.server}`;
    });
    if (findings.at(-1)?.result === 'ok') findings.push(...(await checkMesh(core, record)));
  }
  if (config.federation.endpoint || config.federation.peers.length > 0)
    await attempt('federation', () => checkFederation(core, trust.roots));
  if (distributes(config.access)) findings.push(await (await import('./check-access.js')).checkAccess(core));
  for (const settings of config.verifiers) {
    const name = `verifier ${settings.type}`;
    await attempt(name, async () => {
      const verifier = await openVerifier(settings, { ...core, trust: () => trust });
      try {
        await verifier.check?.();
        for (const detail of verifier.warnings?.() ?? []) findings.push({ name, result: 'warning', detail });
        return verifier.check ? 'reached' : 'configured';
      } finally {
        await verifier.close?.();
      }
    });
  }
  return findings;
}
