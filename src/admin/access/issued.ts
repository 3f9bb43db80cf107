import { namedIdentities } from '../../access/checks/never-issued.js';
import type { Mesh } from '../../access/model/mesh.js';
import { UsageError } from '../../runtime/errors.js';
import { listCertificates } from '../certificates.js';
import type { Using } from '../context.js';

/** For each identity in our trust domain that a mesh's rules name, whether the ledger has a certificate for it. */
export async function issuedIdentities(
  mesh: Mesh,
  context: Using<'ledger' | 'config' | 'clock' | 'trustDomain'>,
): Promise<Map<string, boolean>> {
  const hasAny = async (id?: string): Promise<boolean> =>
    (await listCertificates(context, { id, limit: 1 })).certificates.length > 0;
  if (!(await hasAny()))
    throw new UsageError(
      "the CA's ledger is empty, so it cannot tell which identities are in use; check --config, or leave it out",
    );
  const issued = new Map<string, boolean>();
  for (const id of namedIdentities(mesh).filter((each) => each.startsWith(`spiffe://${context.trustDomain}/`)))
    issued.set(id, await hasAny(id));
  return issued;
}
