import { createBundle, type KeyCertBundle } from '../../pki/bundle.js';
import { type Certificate, distinct, isSelfSigned, writeCertificates } from '../../pki/certificate.js';
import { PkiError } from '../../pki/error.js';
import { rootOf } from '../../pki/path.js';
import { NeedsOperator, UsageError } from '../../runtime/errors.js';
import { type CaContext, readRecord } from '../context.js';
import { createRecord, refuseSecondCa } from '../continuity/creation.js';
import { updateRecord } from '../continuity/following.js';
import type { Issuer } from '../issuers/issuer.js';
import { candidateKeys, type KeyChoice } from '../keys/pending-keys.js';
import {
  type AuthorityRecord,
  type Generation,
  generationsOf,
  newGeneration,
  rootsOf,
  shareAnchor,
} from '../record.js';
import { offer } from '../transitions.js';
import { tryAsServer } from '../trial.js';

/** What an offline root sent back. */
export interface SignedChain {
  /** Our certificate and its issuers, in any order. */
  readonly certificates: readonly Certificate[];
  /** The whole trust bundle. Without it, the root is looked for in the record and among `certificates`. */
  readonly roots?: readonly Certificate[];
}

/** Pairs a signed chain with its key, and proves that the two can issue. It changes nothing. */
export async function prepareIntermediate(
  context: CaContext,
  choice: KeyChoice,
  signed: SignedChain,
): Promise<{ generation: Generation; bundle: KeyCertBundle }> {
  const { keys, trustDomain, clock } = context;
  const record = await readRecord(context);
  const known = record ? generationsOf(record) : [];
  const newestFirst = [...signed.certificates].sort((a, b) => b.notAfter - a.notAfter);

  let failure: unknown;
  for (const key of await candidateKeys(context, choice, known)) {
    const signer = await keys.open(key).catch((error: unknown) => {
      failure ??= error;
    });
    const certificate = signer && newestFirst.find(({ publicKey }) => publicKey.equals(signer.publicKey));
    if (!signer || !certificate) continue;

    const chain = signed.certificates;
    const under = (roots: readonly Certificate[]): KeyCertBundle =>
      usable(() => createBundle({ signer, certificate, chain, roots, trustDomain, now: clock() }));
    const bundle = under(signed.roots ?? impliedRoots(under, chain, known));
    const { warnings } = await tried(context, bundle, known);
    const held = { key, chain: writeCertificates(bundle.path) };
    return {
      generation: newGeneration('intermediate', bundle.roots, [rootOf(bundle.path)], held),
      bundle: { ...bundle, warnings },
    };
  }
  const names = signed.certificates.map(({ name }) => `"${name}"`).join(', ');
  throw new UsageError(
    `none of ${names} is for a key of this CA; have the output of \`castellan intermediate csr\` signed, with this configuration`,
    { cause: failure },
  );
}

/** The trial, against the bundle's roots and those that stay beside them through a rotation that is under way. */
async function tried(context: CaContext, bundle: KeyCertBundle, known: readonly Generation[]): Promise<Issuer> {
  const root = rootOf(bundle.path);
  const isReplaced = ({ anchors }: Generation): boolean => anchors.includes(root.caId);
  try {
    const issuer = await context.issuerFor(bundle);
    if (known.length > 1 && known.some(isReplaced)) {
      const roots = known.flatMap((generation) => (isReplaced(generation) ? bundle.roots : rootsOf(generation)));
      await tryAsServer(issuer, distinct(roots), [root], context);
    }
    return issuer;
  } catch (error) {
    throw error instanceof PkiError ? new UsageError(`the intermediate cannot be used: ${error.message}`) : error;
  }
}

/** The chain's own root and, if that is in use here, the rest of its trust bundle. */
function impliedRoots(
  under: (roots: readonly Certificate[]) => KeyCertBundle,
  chain: readonly Certificate[],
  known: readonly Generation[],
): Certificate[] {
  const root = rootOf(under([...chain.filter((ca) => ca.isCa && isSelfSigned(ca)), ...rootsOf(...known)]).path);
  const beside = known.find(({ anchors }) => anchors.includes(root.caId));
  return [root, ...(beside ? rootsOf(beside) : []).filter(({ caId }) => caId !== root.caId)];
}

function usable(build: () => KeyCertBundle): KeyCertBundle {
  try {
    return build();
  } catch (error) {
    if (!(error instanceof PkiError)) throw error;
    throw new UsageError(
      `the intermediate cannot sign valid certificates: ${error.message}; give a valid CA certificate, every CA above it, and its root`,
    );
  }
}

/** Puts `generation` to use at once, as the first CA or under a root in use. Under another root it does nothing. */
export async function installAtOnce(
  context: CaContext,
  generation: Generation,
): Promise<'installed' | 'renewed' | undefined> {
  const { maxTtl, clock, timing } = context;
  if (!(await readRecord(context)) && (await refuseSecondCa(context, 'installed'))) {
    // The root may have been in use before us, and those leaves must be waited for too.
    if (await createRecord(context, generation, clock() + maxTtl)) return 'installed';
  }

  const replaced = (record: AuthorityRecord): Generation | undefined =>
    generationsOf(record).find((listed) => shareAnchor(listed, generation));
  const record = await updateRecord(context, (current) => {
    const before = replaced(current);
    // That source would offer its own intermediate again, and take the place back.
    if (before && !before.held && context.source.snapshot) {
      throw new NeedsOperator(
        `${context.source.origin} supplies the CA under this root; set authority to { mode: intermediate } alone, install, then restart`,
      );
    }
    return before ? offer(current, generation, timing()) : current;
  });
  return replaced(record) && 'renewed';
}
