import { z } from 'zod';
import { AWS_IAM_PREFIX, boundHeaders } from '../protocol/aws-tokens.js';
import { refusal } from '../protocol/reasons.js';
import { requestText, secureOrigin } from '../runtime/http-text.js';
import { parsed } from '../runtime/settings.js';
import { identityFrom, idTemplate, notAllowed } from './identity.js';
import { enrolling } from './machine.js';
import { askSts, validatePresigned } from './sts.js';
import type { Verifier, VerifierContext } from './verifier.js';

export const AWS_IAM_ATTRIBUTES = ['partition', 'account', 'type', 'name', 'session', 'uniqueId'];

/** A role or a user. Its path is left out: STS does not report a role's, and a name is unique without it. */
type Principal = Readonly<Record<'partition' | 'account' | 'type' | 'name', string>>;

const IAM_ARN = /^arn:([a-z-]+):iam::(\d{12}):(role|user)\/(?:(.+)\/)?([\w+=,.@-]+|\*)$/;
const SESSION_ARN = /^arn:([a-z-]+):sts::(\d{12}):assumed-role\/([\w+=,.@-]+)\/([\w+=,.@-]+)$/;

function parseAllowed(arn: string): Principal {
  const [, partition = '', account = '', type = '', path, name] = IAM_ARN.exec(arn) ?? [];
  if (name === undefined)
    throw new Error('must be the ARN of a role or user, as in arn:aws:iam::123456789012:role/web');
  if (path !== undefined && arn.includes('*')) throw new Error('paths cannot be matched; name each role or user');
  return { partition, account, type, name };
}

function parseCaller(arn: string): (Principal & { readonly session?: string }) | undefined {
  const [, partition = '', account = '', name = '', session] = SESSION_ARN.exec(arn) ?? [];
  if (session !== undefined) return { partition, account, type: 'role', name, session };
  const [, userPartition = '', userAccount = '', type, , user = ''] = IAM_ARN.exec(arn) ?? [];
  return type === 'user' ? { partition: userPartition, account: userAccount, type, name: user } : undefined;
}

export const awsIamSettings = z.strictObject({
  type: z.literal('aws-iam'),
  principals: z.array(parsed(parseAllowed)).min(1),
  /** The only places that a caller's request is ever sent to. */
  endpoints: z.array(secureOrigin).min(1),
  id: idTemplate(AWS_IAM_ATTRIBUTES).optional(),
  audience: z
    .string()
    .regex(/^[!-~]+$/, 'must be printable ASCII without spaces')
    .optional(),
});

/** Anyone can have us call STS, so only so many calls may be under way. */
const MAX_CALLS = 64;

/** IAM roles and users, by a GetCallerIdentity request that they signed for this CA and for one key. */
export function awsIamVerifier(settings: z.output<typeof awsIamSettings>, context: VerifierContext): Verifier {
  const { principals, endpoints, audience = context.trustDomain } = settings;
  const idOf = identityFrom(settings.id, context.trustDomain, 'aws/{account}/{type}/{name}');
  const listed = ({ partition, account, type, name }: Principal): boolean =>
    principals.some(
      (allowed) =>
        allowed.partition === partition &&
        allowed.account === account &&
        allowed.type === type &&
        (allowed.name === '*' || allowed.name === name),
    );
  let calls = 0;

  return {
    type: 'aws-iam',
    async check() {
      for (const endpoint of endpoints) await requestText(new URL(endpoint));
    },
    async verify({ token }) {
      if (!token?.startsWith(AWS_IAM_PREFIX)) return undefined;
      const [, keyHash, encoded] = /^([0-9a-f]{64})\.([\w-]+)$/.exec(token.slice(AWS_IAM_PREFIX.length)) ?? [];
      if (!keyHash || !encoded) throw refusal('token_malformed', 'the token is cut short');
      const url = validatePresigned(Buffer.from(encoded, 'base64url').toString(), endpoints, context.clock());

      if (calls >= MAX_CALLS) throw refusal('sts_busy', 'too many callers are waiting for AWS STS');
      calls++;
      const { Arn, UserId } = await askSts(url, boundHeaders(audience, keyHash)).finally(() => calls--);
      const principal = parseCaller(Arn);
      if (!principal || !listed(principal)) throw notAllowed(Arn);

      const attributes = { ...principal, uniqueId: UserId.replace(/:.*/, '') };
      return enrolling({ id: idOf(attributes), principal: `aws-iam:${Arn}`, attributes }, context, (csr) => {
        if (csr.keyHash === keyHash) return;
        throw refusal('key_mismatch', 'the AWS request was signed for another key');
      });
    },
  };
}
