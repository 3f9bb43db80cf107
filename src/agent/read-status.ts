import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { readCertificates } from '../pki/certificate.js';
import { earliestExpiry } from '../pki/path.js';
import { explain } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { SVID_FILES } from './identity/directory.js';
import { askHolder } from './identity/lock.js';
import { type IdentityStatus, identityStatus } from './status.js';

/** What the agent that holds `directory` says of itself or, with none there, what the files say. */
export async function readStatus(directory: string): Promise<IdentityStatus & { running: boolean }> {
  const answer = await askHolder(directory).catch((cause: unknown) => {
    throw new Error(`cannot ask the agent in ${directory}`, { cause });
  });
  if (answer) return { running: true, ...identityStatus.parse(JSON.parse(answer)) };
  const notReadyReason = 'no agent answers there, so nothing renews the certificate; start the agent';
  try {
    const chain = readCertificates(await readFile(join(directory, SVID_FILES.chain), 'utf8'));
    const notAfter = formatTime(earliestExpiry(chain));
    const certificates = chain.slice(0, 1).map(({ serial }) => ({ secret: 'default', serial, notAfter }));
    return { running: false, certificates, notReadyReason, problems: {} };
  } catch (error) {
    const files = `cannot read a certificate: ${explain(error)}`;
    return { running: false, certificates: [], notReadyReason, problems: { files } };
  }
}
