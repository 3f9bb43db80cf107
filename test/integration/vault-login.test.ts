import { expect, test } from 'vitest';
import { rotateJwtKey } from '../../src/admin/jwt.js';
import { startAgentCa } from '../support/agent.js';
import { testGuide } from '../support/guide.js';
import { JWT, mint, verifyAt } from '../support/jwt-svids.js';
import { fromConda } from '../support/programs.js';
import { startVault } from '../support/vault.js';

testGuide(
  'vault-login.md',
  async (guide) => {
    const vault = await startVault();
    await guide.sh(`mkdir bin; ln -s '${await fromConda('vault', 'vault')}' bin/vault; PATH=$PWD/bin:$PATH
      export VAULT_ADDR=${vault.address} VAULT_TOKEN=root SNOWFLAKE_DISABLE_PLATFORM_DETECTION=true CHECKPOINT_DISABLE=1`);
    await guide.follow('1. Turn JWT-SVIDs on');
    await guide.sh('castellan serve --config castellan.yaml >serve.log 2>&1 &');
    await guide.until('curl -fsS http://127.0.0.1:15014/readyz');
    await guide.sh(`castellan token create --config castellan.yaml --id spiffe://cluster.local/vm/web-1 |
      castellan enroll --server 127.0.0.1:15012 --token-file - --out web`);
    await guide.follow('2. Check the key', '3. Have Vault trust the CA', '4. Log in from the machine');

    // Vault follows a change of key by itself, and then refuses the tokens of the old one.
    const mint = async () =>
      (await guide.sh('castellan jwt mint --server localhost:15012 --identity web --audience vault')).trim();
    const login = (jwt: string) => vault.api('POST', 'auth/jwt/login', { role: 'web', jwt });
    const old = await mint();
    const { signing } = JSON.parse(await guide.sh('castellan jwt rotate --config castellan.yaml --emergency --json'));
    await guide.until(`curl -fsS http://127.0.0.1:15014/jwks.json | grep ${signing}`);
    expect((await login(await mint())).auth.token_policies).toContain('web');
    await expect(login(old)).rejects.toThrow('signature');
    await guide.follow('5. Cut the machine off');
  },
  { ports: [8443], replace: { 'ca.example.org': 'localhost' } },
);

test("a JWT key that never leaves Vault's transit engine signs tokens, and is replaced and destroyed there", async () => {
  const vault = await startVault();
  await vault.api('POST', 'sys/mounts/transit', { type: 'transit' });
  const keystore = { type: 'vault-transit', ...vault.settings() };
  const { server, core } = await startAgentCa({ jwt: JWT, keystore, rotation: { destroyKeys: true } });
  await verifyAt(server, await mint(server));
  const { signing } = await rotateJwtKey(core, { emergency: true });
  await server.tick();
  expect((await verifyAt(server, await mint(server))).protectedHeader.kid).toBe(signing);
  const { keys } = (await vault.api('GET', 'transit/keys?list=true')).data;
  expect(keys.filter((name) => name.includes('-jwt-'))).toEqual([expect.stringMatching(/-emergency$/)]);
});
