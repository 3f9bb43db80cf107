import { z } from 'zod';
import { adminSettings, checkRoles } from '../admin/remote/roles.js';
import { keystoreSettings } from '../ca/keys/registry.js';
import { rotationSettings } from '../ca/rotation/settings.js';
import { authoritySettings } from '../ca/sources/registry.js';
import { accessSettings } from '../distribution/settings.js';
import { federationSettings } from '../federation/settings.js';
import { checkRules, policySettings } from '../issuance/rules.js';
import { controllerSettings } from '../istio/controllers/settings.js';
import { checkJwtRules, jwtSettings } from '../jwt/settings.js';
import { kubernetesSettings } from '../kubernetes/settings.js';
import { parseHostName } from '../pki/names.js';
import { parseSpiffeId, trustDomainOf } from '../pki/spiffe-id.js';
import { crlSettings } from '../revocation/crl/settings.js';
import { LOG_LEVELS } from '../runtime/log.js';
import { address, duration, parsed, path, spiffeId, trustDomain } from '../runtime/settings.js';
import { DAY } from '../runtime/time.js';
import { servingFilesSettings } from '../server/serving-files.js';
import { storeSettings } from '../store/registry.js';
import { verifierSettings } from '../verifiers/registry.js';
import { workersSetting } from './workers.js';

const count = z.int().min(1);

const server = z.strictObject({
  listen: address.prefault('127.0.0.1:15012'),
  names: z.array(parsed(parseHostName)).min(1).prefault(['localhost', '127.0.0.1']),
  id: spiffeId.optional(),
  certificate: servingFilesSettings.optional(),
  workers: workersSetting,
  maxConnectionAge: duration().prefault('30m'),
  maxConnectionIdle: duration().prefault('5m'),
  drainTimeout: duration(0).prefault('10s'),
});

const certificates = z
  .strictObject({ defaultTtl: duration().optional(), maxTtl: duration().optional() })
  .refine(({ defaultTtl = 0, maxTtl }) => maxTtl !== undefined || defaultTtl <= DAY, {
    path: ['defaultTtl'],
    error: 'is above maxTtl, which is 24h by default; raise that too',
  })
  .transform(({ defaultTtl = DAY, maxTtl = DAY }) => ({ defaultTtl: Math.min(defaultTtl, maxTtl), maxTtl }));

const limits = z.strictObject({
  rate: z.number().positive().default(500),
  burst: count.default(5000),
  concurrency: count.default(256),
  queue: z.int().min(0).default(10_000),
  connections: count.default(50_000),
});

const fields = z.strictObject({
  trustDomain: trustDomain.prefault('cluster.local'),
  dataDir: path.prefault('./castellan-data'),
  server: server.prefault({}),
  http: z.strictObject({ listen: address.prefault('127.0.0.1:15014') }).prefault({}),
  certificates: certificates.prefault({}),
  authority: authoritySettings.prefault({ mode: 'self-signed' }),
  keystore: keystoreSettings.prefault({ type: 'file' }),
  previousKeystore: keystoreSettings.prefault({ type: 'file' }),
  store: storeSettings.prefault({ type: 'sqlite' }),
  ledger: z.strictObject({ retention: duration(0).prefault('30d') }).prefault({}),
  rotation: rotationSettings.prefault({}),
  verifiers: z.array(verifierSettings).prefault([{ type: 'join-token' }, { type: 'client-certificate' }]),
  kubernetes: kubernetesSettings.prefault({}),
  controllers: controllerSettings.prefault({}),
  policy: policySettings.prefault([]),
  admin: adminSettings.prefault({}),
  crl: crlSettings.prefault({}),
  jwt: jwtSettings.prefault({}),
  federation: federationSettings.prefault({}),
  access: accessSettings.prefault({}),
  limits: limits.prefault({}),
  audit: z.strictObject({ file: path.optional() }).prefault({}),
  log: z.strictObject({ level: z.enum(LOG_LEVELS).default('info') }).prefault({}),
});

export const configSchema = fields.transform((config, context) => {
  const id = config.server.id ?? parseSpiffeId(`spiffe://${config.trustDomain}/castellan/server`);
  if (trustDomainOf(id) !== config.trustDomain) {
    context.addIssue({
      code: 'custom',
      path: ['server', 'id'],
      message: `must be in trust domain ${config.trustDomain}`,
    });
  }
  const coming = config.authority.next ?? config.authority;
  if (coming.mode === 'self-signed' && (config.rotation.lifeLeft ?? 0) >= coming.rootTtl) {
    const message = 'must be less than rootTtl, or each new root would be rotated at once';
    context.addIssue({ code: 'custom', path: ['rotation', 'lifeLeft'], message });
  }
  if (config.controllers.rootConfigMap.remoteClusters && !config.verifiers.some(({ type }) => type === 'kubernetes')) {
    const message = 'needs a kubernetes verifier, whose clusters and remoteSecrets say which clusters there are';
    context.addIssue({ code: 'custom', path: ['controllers', 'rootConfigMap', 'remoteClusters'], message });
  }
  checkRules(config, context);
  checkRoles(config, context);
  checkJwtRules(config, context);
  return { ...config, server: { ...config.server, id } };
});

/** Settings as they are written. */
export type Settings = z.input<typeof configSchema>;
/** Settings checked, with defaults filled in, paths made absolute and durations in milliseconds. */
export type Config = z.output<typeof configSchema>;

export function configJsonSchema(): object {
  return { title: 'Castellan configuration', ...z.toJSONSchema(configSchema, { io: 'input' }) };
}
