import { join } from 'node:path';
import { onTestFinished, vi } from 'vitest';
import { scratch } from './directory.js';
import { startStandIn } from './stand-in.js';

const GRANT = `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>from-sts</AccessKeyId><SecretAccessKey>test</SecretAccessKey><SessionToken>test</SessionToken>
<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`;

/** For one test, has the AWS SDK get credentials as in an EKS pod, from an STS that never answers its first requests. */
export async function startSts(unanswered: number) {
  const sts = await startStandIn(() => (sts.requests.length > unanswered ? { body: GRANT } : new Promise(() => {})));
  vi.stubEnv('AWS_ACCESS_KEY_ID', undefined)
    .stubEnv('AWS_ENDPOINT_URL_STS', sts.origin)
    .stubEnv('AWS_ROLE_ARN', 'arn:aws:iam::111122223333:role/ca')
    .stubEnv('AWS_WEB_IDENTITY_TOKEN_FILE', join(scratch({ token: 'test' }), 'token'));
  onTestFinished(() => {
    vi.unstubAllEnvs();
    sts.stop();
  });
  return sts;
}
