import type { Authority } from '../ca/authority.js';
import { distinct } from '../pki/certificate.js';
import type { Context } from '../runtime/context.js';
import { SECOND } from '../runtime/time.js';
import type { Metrics, Sample } from './metrics.js';

/** Adds the gauges for expiry, rotation and open problems. */
export function describeAuthority({ gauge }: Metrics, authority: Authority, { clock, problems }: Context): void {
  const rootExpiry = (): number => Math.max(...authority.view().trust.anchors.map(({ root }) => root.notAfter));
  const signsUntil = (): number => authority.view().issuer?.notAfter ?? 0;
  /** Without a delegated issuer, whose few days would trip the alerts that people have on istiod's metric. */
  function chainExpiry(): number {
    const { issuer } = authority.view();
    return issuer?.delegated ? Math.min(...issuer.path.slice(1).map(({ notAfter }) => notAfter)) : signsUntil();
  }
  for (const [name, what, expiry] of [
    ['root_cert', 'the signing root', rootExpiry],
    ['cert_chain', 'the signing chain', chainExpiry],
  ] as const) {
    gauge(`citadel_server_${name}_expiry_timestamp`, `When ${what} expires, in Unix seconds.`, () => [
      [expiry() / SECOND],
    ]);
    gauge(`citadel_server_${name}_expiry_seconds`, `Seconds until ${what} expires.`, () => [
      [(expiry() - clock()) / SECOND],
    ]);
  }

  function certificates(): Sample[] {
    const { trust, issuer } = authority.view();
    const delegated = issuer?.delegated ? issuer.path[0] : undefined;
    return distinct([...(issuer?.path ?? []), ...trust.roots]).map((ca) => {
      const isRoot = trust.roots.some(({ fingerprint }) => fingerprint === ca.fingerprint);
      const role = isRoot ? 'root' : ca === delegated ? 'issuer' : 'intermediate';
      return [ca.notAfter / SECOND, { role, subject: ca.name, serial: ca.serial }];
    });
  }
  function phases(): Sample[] {
    return ['stable', 'publishing', 'retiring'].map((phase) => [
      Number(phase === authority.view().record.phase),
      { phase },
    ]);
  }
  const open = (): Sample[] => [...problems.current().keys()].map((topic) => [1, { topic }]);
  const waitUntil = (): Sample[] => [[authority.view().record.waitUntil / SECOND]];

  gauge('castellan_ca_certificate_expiry_timestamp_seconds', 'When each CA certificate in use expires.', certificates, [
    'role',
    'subject',
    'serial',
  ]);
  gauge(
    'castellan_signing_seconds_left',
    'How long this process can go on signing with no help from a KMS or an upstream.',
    () => [[Math.max(0, signsUntil() - clock()) / SECOND]],
  );
  gauge('castellan_rotation_phase', '1 for the phase that root rotation is in.', phases, ['phase']);
  gauge('castellan_rotation_wait_until_timestamp_seconds', 'When the phase may end.', waitUntil);
  gauge('castellan_problem', '1 for each topic on which something is wrong now. The log has the cause.', open, [
    'topic',
  ]);
}
