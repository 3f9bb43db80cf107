import type { OwnCas } from '../enrolment/signers.js';
import { readCertificates } from '../pki/certificate.js';
import type { Authority } from './authority.js';
import { type AuthorityRecord, anchorsOf, generationsOf } from './record.js';
import type { Trust } from './trust.js';

/** Follows `authority`. The record is parsed once for each epoch. */
export function ownCasOf(authority: Pick<Authority, 'view'>): () => OwnCas {
  let parsed: { readonly trust: Trust; readonly cas: OwnCas } | undefined;
  return () => {
    const { record, trust, issuer } = authority.view();
    if (parsed?.trust !== trust) parsed = { trust, cas: inRecord(record) };
    // The last is the one that outlives its delegated issuers.
    const local = issuer?.signers.slice(-1).map(({ certificate }) => certificate) ?? [];
    return { ...parsed.cas, signers: [...parsed.cas.signers, ...local, ...(issuer?.upstreamSigners ?? [])] };
  };
}

function inRecord(record: AuthorityRecord): OwnCas {
  const generations = generationsOf(record);
  return {
    roots: generations.flatMap(anchorsOf),
    formerRoots: record.formerRoots.flatMap(readCertificates),
    signers: generations.flatMap(({ held }) => (held ? readCertificates(held.chain)[0] : [])),
  };
}
