import type { KeyObject } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { readCertificates } from '../pki/certificate.js';
import { describeKey } from '../pki/signer.js';
import { AWS_INSTANCE_PREFIX } from '../protocol/aws-tokens.js';
import { refusal } from '../protocol/reasons.js';
import { explain, UsageError } from '../runtime/errors.js';
import { duration, path } from '../runtime/settings.js';
import { identityFrom, idTemplate, notAllowed } from './identity.js';
import { enrollingOnce } from './machine.js';
import type { Verifier, VerifierContext } from './verifier.js';

export const AWS_INSTANCE_ATTRIBUTES = ['account', 'region', 'zone', 'instanceId', 'imageId'];

const ACCOUNT_HELP = 'must be an account ID of 12 digits, in quotes if it begins with 0';

const account = z
  .union([z.string(), z.number()], { error: ACCOUNT_HELP })
  // The AWS console shows them in groups of four.
  .transform((id) => String(id).replaceAll('-', ''))
  .refine((id) => /^\d{12}$/.test(id), ACCOUNT_HELP);

export const awsInstanceSettings = z.strictObject({
  type: z.literal('aws-instance'),
  accounts: z.array(account).min(1),
  /** AWS's RSA-2048 certificate for each region. */
  certificates: z.record(z.string(), path).refine((files) => Object.keys(files).length > 0, 'must name a region'),
  id: idTemplate(AWS_INSTANCE_ATTRIBUTES).optional(),
  maxAge: duration().optional(),
});

const identityDocument = z.object({
  accountId: z.string(),
  region: z.string(),
  availabilityZone: z.string(),
  instanceId: z.string(),
  imageId: z.string(),
  pendingTime: z.iso.datetime().transform(Date.parse),
});

/** EC2 identity documents. One has no audience and no expiry, so its first use binds the instance to a key. */
export async function awsInstanceVerifier(
  { accounts, certificates, id, maxAge = Infinity }: z.output<typeof awsInstanceSettings>,
  context: VerifierContext,
): Promise<Verifier> {
  const idOf = identityFrom(id, context.trustDomain, 'aws/{account}/{region}/{instanceId}');
  const keysOf = new Map<string, KeyObject[]>();
  for (const [region, file] of Object.entries(certificates)) keysOf.set(region, await readKeys(file));
  const { readSignedContent } = await import('./cms.js');

  function read(base64: string): z.output<typeof identityDocument> {
    try {
      const signed = readSignedContent(new Uint8Array(Buffer.from(base64, 'base64')));
      const document = identityDocument.parse(JSON.parse(signed.content.toString()));
      const keys = keysOf.get(document.region);
      if (!keys) throw new Error(`no certificate is configured for region ${document.region}`);
      if (!keys.some(signed.isSignedBy)) throw new Error(`it is not signed by the certificate of ${document.region}`);
      return document;
    } catch (cause) {
      throw refusal('document_invalid', 'the identity document is not valid here', { cause });
    }
  }

  return {
    type: 'aws-instance',
    async verify({ token }) {
      if (!token?.startsWith(AWS_INSTANCE_PREFIX)) return undefined;
      const document = read(token.slice(AWS_INSTANCE_PREFIX.length));
      const { accountId, region, availabilityZone, instanceId, imageId, pendingTime } = document;
      if (!accounts.includes(accountId)) throw notAllowed(`account ${accountId}`);
      if (context.clock() - pendingTime > maxAge) {
        throw refusal('document_expired', 'the instance was started too long ago to enrol');
      }
      const attributes = { account: accountId, region, zone: availabilityZone, instanceId, imageId };
      const principal = `aws-instance:${accountId}/${region}/${instanceId}`;
      return enrollingOnce({ id: idOf(attributes), principal, attributes }, context);
    },
  };
}

/** AWS publishes DSA, RSA and RSA-2048 certificates side by side, and the wrong one is easily taken. */
async function readKeys(file: string): Promise<KeyObject[]> {
  try {
    const keys = readCertificates(await readFile(file, 'utf8')).map(({ publicKey }) => publicKey);
    const usable = keys.filter((key) => describeKey(key) === 'RSA-2048');
    if (usable.length > 0) return usable;
    throw new Error(`its key is ${keys.map(describeKey).join(', ')}; save the region's RSA-2048 certificate`);
  } catch (error) {
    throw new UsageError(`cannot use ${file}: ${explain(error)}`);
  }
}
