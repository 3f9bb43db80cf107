import { z } from 'zod';
import type { KubernetesContext } from '../kubernetes/context.js';
import type { Context } from '../runtime/context.js';
import { createCertificateSettings, createCertificateUpstream } from './create-certificate.js';
import { kubernetesCaSettings, kubernetesLeafSettings, kubernetesUpstream } from './kubernetes.js';
import type { Upstream } from './upstream.js';
import { vaultCaSettings, vaultLeafSettings, vaultUpstream } from './vault.js';

/** Those that sign an RA's leaves. */
export const leafUpstreamSettings = z.discriminatedUnion('type', [
  kubernetesLeafSettings,
  vaultLeafSettings,
  createCertificateSettings,
]);

/** Those that sign an intermediate. */
export const caUpstreamSettings = z.discriminatedUnion('type', [kubernetesCaSettings, vaultCaSettings]);

export type UpstreamSettings = z.output<typeof leafUpstreamSettings> | z.output<typeof caUpstreamSettings>;

export async function openUpstream(
  settings: UpstreamSettings,
  rootsFile: string,
  context: Context & KubernetesContext,
): Promise<Upstream> {
  switch (settings.type) {
    case 'kubernetes':
      return kubernetesUpstream(settings, context);
    case 'vault':
      return vaultUpstream(settings, context);
    case 'create-certificate':
      return createCertificateUpstream(settings, rootsFile);
  }
}
