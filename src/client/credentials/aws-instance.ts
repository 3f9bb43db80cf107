import { z } from 'zod';
import { AWS_INSTANCE_PREFIX } from '../../protocol/aws-tokens.js';
import { fetchText, httpOrigin } from '../../runtime/http-text.js';

export const awsInstanceCredentialSettings = z.strictObject({
  type: z.literal('aws-instance'),
  endpoint: httpOrigin.prefault('http://169.254.169.254'),
});

/** The instance's signed identity document, by IMDSv2. */
export async function awsInstanceToken({ endpoint }: z.output<typeof awsInstanceCredentialSettings>): Promise<string> {
  const session = await fetchText(new URL('/latest/api/token', endpoint), {
    method: 'PUT',
    headers: { 'x-aws-ec2-metadata-token-ttl-seconds': '60' },
  });
  const signed = await fetchText(new URL('/latest/dynamic/instance-identity/rsa2048', endpoint), {
    headers: { 'x-aws-ec2-metadata-token': session },
  });
  return AWS_INSTANCE_PREFIX + signed.replace(/\s/g, '');
}
