import type { Command } from 'commander';
import { requestJwtSvid } from '../client/jwt-svid.js';
import { UsageError } from '../runtime/errors.js';
import { readDuration } from '../runtime/settings.js';
import { adminCommand, remoteConnection, withAdmin } from './admin.js';
import { argument, type JsonOption, jsonOption } from './options.js';
import { report } from './output.js';

const DONE: Record<string, string> = {
  start: 'Published a new JWT key.',
  replace: 'Made a JWT key, and dropped any others.',
};

export function addJwt(program: Command): void {
  const jwt = adminCommand(program, 'jwt').description('get a JWT-SVID, or rotate the key that signs them');

  jwt
    .command('mint')
    .description('print a JWT-SVID for --identity, which needs a rule in jwt.rules and no role')
    .requiredOption('--audience <audience...>', 'who the token is for')
    .option('--ttl <duration>', "a shorter lifetime than the CA's rule gives", argument(readDuration))
    .action(async ({ audience, ttl }: { audience: string[]; ttl?: number }, command: Command) => {
      const connection = await remoteConnection(command);
      if (!connection) throw new UsageError('only a running CA mints JWT-SVIDs; give --server and --identity');
      console.log(await requestJwtSvid(connection, { audiences: audience, ttl }));
    });

  jwt
    .command('rotate')
    .description('publish a new JWT key, which signs after rotation.minWait')
    .option('--emergency', 'drop every JWT key at once; the tokens that are out stop working')
    .addOption(jsonOption())
    .action((options: JsonOption & { emergency?: boolean }, command: Command) =>
      withAdmin(command, async (admin) =>
        report(options, await admin('jwt rotate', { emergency: options.emergency }), ({ took, signing, next }) => [
          DONE[took ?? ''] ?? 'A new JWT key is published already.',
          `Signing: ${signing}`,
          ...(next ? [`Next: ${next.kid}, from ${next.signsFrom}`] : []),
        ]),
      ),
    );
}
