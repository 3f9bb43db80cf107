import type { ReservedName } from '../issuance/names.js';
import { istiodNames } from '../istio/controllers/istiod-names.js';
import { readCertificates } from '../pki/certificate.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import type { Cleanup } from '../runtime/cleanup.js';
import { SECOND } from '../runtime/time.js';
import { fromFiles } from '../server/serving-files.js';
import type { Core } from './core.js';

/** Gives the host names that an ID may not have, because its holder could then pose as the CA or as istiod. */
export async function followReservedNames(
  { config, trustDomain, clock, repeat }: Core,
  cleanup: Cleanup,
): Promise<(id: SpiffeId) => readonly ReservedName[]> {
  const { server, federation, controllers } = config;
  const istiod = controllers.istiodTls.enabled ? istiodNames(controllers, trustDomain) : undefined;
  const inFiles: (readonly string[])[] = [];

  for (const [index, files] of [server.certificate, federation.endpoint?.certificate].entries()) {
    if (!files) continue;
    const source = fromFiles(files, clock);
    const read = async (): Promise<void> => {
      inFiles[index] = readCertificates((await source()).cert)[0].hosts;
    };
    await read();
    // The listener reports files that have gone bad, and goes on with the last good ones. So do we.
    cleanup.add(repeat(SECOND / 2, () => read().catch(() => undefined)));
  }
  return (id) => [
    ...server.names,
    ...inFiles.flat(),
    ...(istiod && id !== istiod.id ? [...istiod.hosts, istiod.revisionHost] : []),
  ];
}
