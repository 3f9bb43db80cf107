import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { envoyProgram } from '../support/envoy.js';
import { type Guide, testGuide } from '../support/guide.js';
import { OWN_GROUP, standInForSystemd } from '../support/guide-systemd.js';
import { startPostgres } from '../support/postgres.js';

const NOT_RUN_HERE = {
  'aws-private-ca.md': 'needs AWS; test/upstreams/aws-private-ca.slow.test.ts uses its IAM policy',
  'azure-key-vault.md': 'needs Azure; test/keystores/azure-key-vault.slow.test.ts uses its role',
  'cert-manager.md': 'needs a cluster with nodes; upstream-cert-manager.test.ts uses its Role',
  'check-access.md': 'test/access/command.test.ts runs it',
  'gcp-kms.md': 'needs Google Cloud; test/keystores/gcp-kms.slow.test.ts uses its role',
  'gitops.md': 'needs Argo CD or Flux; mesh/chart-values.test.ts renders its values',
  'kubernetes-backup.md': 'needs a cluster with nodes; mesh/chart.test.ts runs its job and its restore',
  'kubernetes.md': "needs Istio's programs; test/istio runs it",
  'multi-primary.md': 'needs two clusters with nodes',
  'primary-remote.md': "needs Istio's programs; test/istio runs it",
  'replacing-istiod.md': "needs Istio's programs; test/istio runs it",
};

test('every guide is either run or listed with a reason', () => {
  const tests = readdirSync('test/integration', { recursive: true }).filter((name) => name.endsWith('.test.ts'));
  const run = tests.flatMap((name) =>
    [...readFileSync(join('test/integration', name), 'utf8').matchAll(/testGuide\(\s*'(.+?)'/g)].map(
      ([, page]) => page,
    ),
  );
  expect([...run, ...Object.keys(NOT_RUN_HERE)].sort()).toEqual(readdirSync('docs/guides').sort());
});

const WEB = 'spiffe://cluster.local/vm/web-1';
const READY = 'curl -fsS http://127.0.0.1:15014/readyz';

async function serve(guide: Guide) {
  await guide.sh('castellan serve --config castellan.yaml >>serve.log 2>&1 & SERVER=$!');
  await guide.until(READY);
}

const stop = (guide: Guide) => guide.sh('kill $SERVER; wait $SERVER');

const enrol = (guide: Guide) =>
  guide.sh(`castellan token create --config castellan.yaml --id ${WEB} |
    castellan enroll --server 127.0.0.1:15012 --token-file - --out web`);

testGuide(
  'on-prem.md',
  async (guide) => {
    await standInForSystemd(guide);
    await guide.follow();
    expect(await guide.sh('journalctl -u castellan-rotate')).toContain('Nothing is due.');
  },
  { replace: { 'ca.example.org': 'localhost', ...OWN_GROUP } },
);

testGuide(
  'protect-machines.md',
  async (guide) => {
    await guide.sh(`mkdir bin; ln -s '${await envoyProgram()}' bin/envoy; PATH=$PWD/bin:$PATH`);
    await standInForSystemd(guide);
    await guide.follow('1. Write the policy', '2. Start the CA');
    for (const host of ['web', 'api']) {
      guide.onHost(host);
      await standInForSystemd(guide);
      await guide.sh(`TOKEN=$${host.toUpperCase()}_TOKEN`);
      await guide.follow('3. Start the agent and Envoy');
    }
    await guide.follow('4. Start the application');
    guide.onHost();
    await guide.follow('5. Check that the policy is in force', '6. Make an allowed and a denied call');
    await guide.until('journalctl -u castellan-envoy | grep /orders | grep rbac_access_denied');
    await guide.follow('7. Change the policy', '8. Remove a policy');
  },
  {
    ports: [8080, 9080],
    replace: { 'ca.example.org': 'localhost', '192.0.2.10': '127.0.0.3', '192.0.2.20': '127.0.0.2', ...OWN_GROUP },
  },
);

testGuide(
  'fleet.md',
  async (guide) => {
    await guide.follow('1. Give out roles');
    await serve(guide);
    await guide.follow('2. Enrol the job', '3. Make tokens for a list of machines', '4. Enrol each machine');
    expect(await guide.follow('5. Watch the fleet', '6. Retire a machine')).not.toContain('ops/deploy');
    await guide.sh('grep scope_denied serve.log | grep ops/deploy | grep ops/monitor');
  },
  { replace: { 'ca.example.org': 'localhost' } },
);

testGuide('backup.md', async (guide) => {
  await serve(guide);
  await enrol(guide);
  await guide.follow('Take a backup');
  await stop(guide);
  await guide.sh('rm -r castellan-data; cp web/root-cert.pem .');
  const restored = await guide.follow('Restore it');
  const [, fingerprint] = /= ([0-9a-f]{64})/.exec(await guide.follow('Bring it up to date'));
  expect(restored).toContain(fingerprint);
  await guide.until('curl -fsS http://127.0.0.1:15014/bundle.pem | diff - root-cert.pem');
});

testGuide('rotation.md', async (guide) => {
  await serve(guide);
  await enrol(guide);
  await guide.follow('Rotate the root', '2. Start', 'Abort a rotation');
  await guide.sh('castellan bundle | diff - web/root-cert.pem');

  // Another CA, whose phases last seconds.
  await stop(guide);
  await guide.sh('rm -r castellan-data');
  guide.configure('castellan.yaml', 'certificates: { maxTtl: 2s }\nrotation: { minWait: 2s }');
  await serve(guide);
  const before = await guide.sh('castellan bundle');
  await guide.sh('castellan rotate start');
  await guide.follow('4. Wait');
  expect(await guide.sh('castellan bundle')).not.toContain(before);
});

testGuide('emergency-rotation.md', async (guide) => {
  await serve(guide);
  await enrol(guide);
  await guide.sh(`touch token; cp web/root-cert.pem stolen.pem
    castellan agent --server 127.0.0.1:15012 --token-file token --out web &`);
  await guide.follow();
  await guide.until('curl -fsS http://127.0.0.1:15014/bundle.pem | diff - web/root-cert.pem');
  expect(await guide.sh('cat web/root-cert.pem')).not.toContain(await guide.sh('cat stolen.pem'));
});

testGuide('offline-root.md', async (guide) => {
  await guide.sh(`openssl req -x509 -newkey rsa:2048 -noenc -keyout new-root.key -out new-root.pem \\
    -subj /CN=Next -days 3650 -addext keyUsage=critical,keyCertSign,cRLSign`);
  await guide.follow();
});

testGuide('lost-state.md', async (guide) => {
  /** The table in the guide goes by what `status` says. */
  const diagnosis = async (text: string) => {
    await guide.until(`castellan status >status.txt 2>&1 || true; cat status.txt; grep -q "${text}" status.txt`);
    expect(readFileSync('docs/guides/lost-state.md', 'utf8')).toContain(text);
  };
  const bundle = () => guide.sh('castellan bundle');

  await serve(guide);
  await guide.follow('Find out what happened');
  const first = await bundle();
  await guide.sh('echo secret > passphrase; rm castellan-data/state.db*');
  await diagnosis('has been written back');
  await guide.follow('A replica has repaired it');
  await stop(guide);

  await guide.sh('rm castellan-data/state.db*; mv after-loss.backup ca.backup');
  await diagnosis('the store has no CA record');
  await guide.follow('The store or the key is gone');
  expect(await bundle()).toBe(first);

  await guide.sh('cp castellan-data/state.db .; castellan rotate emergency --yes; mv state.db castellan-data');
  await diagnosis('is an old copy');
  await guide.follow('The store is old');
  await serve(guide);

  /** Puts another CA's store under the running replica. */
  async function replaceStore() {
    await guide.sh(`mkdir -p other; rm -rf other/*; cp castellan.yaml other; castellan init --config other/castellan.yaml
      cp -n other/castellan-data/keys/* castellan-data/keys
      rm castellan-data/state.db-*; mv other/castellan-data/state.db castellan-data`);
    await diagnosis("is a fork of this replica's");
  }
  await replaceStore();
  await guide.follow('The store and a replica disagree', "Keep the replica's");
  expect([await bundle(), await guide.sh('cat replica.pem')]).toEqual([first, first]);
  await replaceStore();
  await guide.follow('The store and a replica disagree', "Keep the store's");
  await stop(guide);
  await serve(guide);
  await guide.sh('curl -fsS http://127.0.0.1:15014/bundle.pem | diff - store.pem');
  await stop(guide);

  await guide.sh('rm castellan-data/state.db*');
  await guide.follow('Start again on purpose');
  expect(await bundle()).not.toContain(first);
});

testGuide('scaling.md', async (guide) => {
  const postgres = await startPostgres();
  await guide.sh(`export DATABASE_URL='${await postgres.database()}'`);
  await serve(guide);
  await enrol(guide);
  await stop(guide);
  await guide.follow();
  expect(await guide.sh('castellan certs list --config new.yaml')).toContain(WEB);
});

testGuide(
  'federation.md',
  async (guide) => {
    guide.configure('castellan.yaml', 'trustDomain: example.org');
    await guide.sh('castellan init --config castellan.yaml');
    await guide.follow('1. Publish our trust bundle');
    await serve(guide);
    guide.configure(
      'partner/castellan.yaml',
      `trustDomain: partner.example
server: { listen: 127.0.0.1:0 }
http: { listen: 127.0.0.1:16014 }
federation:
  endpoint: { listen: 127.0.0.1:9443 }
  peers:
    - trustDomain: example.org
      url: https://localhost:8443/
      profile: https_spiffe
      endpointId: spiffe://example.org/castellan/server
      bundleFile: ../example.org.pem`,
    );
    await guide.sh('castellan serve --config partner/castellan.yaml &');
    await guide.until('curl -fsS http://127.0.0.1:16014/bundle.pem > partner.example.pem');
    await guide.follow('2. Fetch theirs');
    await stop(guide);
    await serve(guide);
    await guide.follow('3. Restart, and watch the fetches');
    await guide.sh('castellan check --config partner/castellan.yaml | grep "^ok.*example.org"');
  },
  { ports: [8443, 9443, 16014], replace: { 'ca.partner.example:8443': 'localhost:9443' } },
);

testGuide('revocation-lists.md', async (guide) => {
  await guide.follow('Turn them on');
  await serve(guide);
  await guide.follow('Revoke a machine');
});

// Of the rest, only the CA's side can run here.

testGuide('istio-vms.md', async (guide) => {
  await serve(guide);
  await guide.follow();
  await guide.sh('castellan enroll --server 127.0.0.1:15012 --token-file istio-token --out vm');
  await guide.sh('diff root-cert.pem vm/root-cert.pem');
});

testGuide('aws.md', async (guide) => {
  const roots = await guide.sh(
    'castellan init --config castellan.yaml >/dev/null; castellan bundle --config castellan.yaml',
  );
  await guide.follow('With an IAM role or user', 'Enrol AWS machines');
  await guide.follow('With an instance identity document', 'Enrol AWS machines');
  expect(await guide.sh('cat roots.pem')).toBe(roots);
});

testGuide('gcp.md', async (guide) => {
  await guide.sh('castellan init --config castellan.yaml');
  await guide.follow();
  expect(await guide.sh('cat roots.pem')).toContain('BEGIN CERTIFICATE');
});
