import { z } from 'zod';
import { namespaceName, objectName } from '../../kubernetes/settings.js';
import { parseHostName } from '../../pki/names.js';
import { KEY_TYPES } from '../../pki/signer.js';
import { duration, parsed } from '../../runtime/settings.js';
import { SECOND } from '../../runtime/time.js';

const enabled = z.boolean().default(false);

const rootConfigMap = z
  .strictObject({
    enabled: z.boolean().optional(),
    name: objectName.default('istio-ca-root-cert'),
    crlName: objectName.default('istio-ca-crl'),
    namespaceSelector: z.string({ error: 'write it as for kubectl -l, such as "mesh=on,tier!=test"' }).optional(),
    remoteClusters: z.boolean().default(false),
  })
  .transform((settings) => ({ ...settings, enabled: settings.enabled ?? settings.remoteClusters }));

const clusterTrustBundle = z.strictObject({ enabled, name: objectName.default('root-cert') });

const istiodTls = z.strictObject({
  enabled,
  revisions: z.array(objectName).default([]),
  names: z.array(parsed(parseHostName)).default([]),
});

const citadelSecrets = z.strictObject({
  enabled,
  enableNamespacesByDefault: z.boolean().default(true),
  keyType: z.enum(KEY_TYPES).default('RSA-2048'),
});

export const controllerSettings = z.strictObject({
  istioNamespace: namespaceName.default('istio-system'),
  leaseDuration: duration(2 * SECOND).prefault('15s'),
  rootConfigMap: rootConfigMap.prefault({}),
  clusterTrustBundle: clusterTrustBundle.prefault({}),
  istiodTls: istiodTls.prefault({}),
  citadelSecrets: citadelSecrets.prefault({}),
});

export type ControllerSettings = z.output<typeof controllerSettings>;

export function anyController(settings: ControllerSettings): boolean {
  const { rootConfigMap, clusterTrustBundle, istiodTls, citadelSecrets } = settings;
  return [rootConfigMap, clusterTrustBundle, istiodTls, citadelSecrets].some(({ enabled }) => enabled);
}
