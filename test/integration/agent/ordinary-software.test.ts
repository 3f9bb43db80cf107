import { chmodSync } from 'node:fs';
import { userInfo } from 'node:os';
import { expect, onTestFinished } from 'vitest';
import { scratch, writeFiles } from '../../support/directory.js';
import { type Guide, testGuide } from '../../support/guide.js';
import { startPostgres } from '../../support/postgres.js';
import { freePort, launch } from '../../support/process.js';
import { fromDebian } from '../../support/programs.js';

const ADDRESS = '127.0.0.2';
const POSTGRES_HOME = '/etc/postgresql/15/main';
const { uid, gid } = userInfo();
const replace = {
  'ca.example.org': 'localhost',
  '192.0.2.10:5432': `${ADDRESS}:$PGPORT`,
  '192.0.2.10': ADDRESS,
  'owner: postgres': `owner: ${uid === 0 ? 'nobody' : uid}`,
  'group: orders': `group: ${gid}`,
  '--ttl 2m': '--ttl 30s',
};

/** PostgreSQL and nginx as Debian leaves them running, and a `systemctl` that reloads them as their units do. */
async function installServers(guide: Guide) {
  chmodSync(guide.directory, 0o755);
  await guide.sh(`mkdir -p ${POSTGRES_HOME}/conf.d /etc/nginx/conf.d
    echo 'host all castellan 127.0.0.1/32 scram-sha-256' > ${POSTGRES_HOME}/pg_hba.conf`);
  const home = guide.localize(POSTGRES_HOME);
  const postgres = await startPostgres([
    `listen_addresses = '127.0.0.1,${ADDRESS}'`,
    `hba_file = '${home}/pg_hba.conf'`,
  ]);

  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${kind};`);
  const prefix = scratch({
    'nginx.conf': `daemon off; pid nginx.pid; error_log stderr; events {}
      http { access_log off; ${temporary.join(' ')} server { listen 127.0.0.1:${await freePort()}; }
        include ${guide.localize('/etc/nginx/conf.d')}/*.conf; }`,
  });
  const nginx = launch(await fromDebian(['nginx'], 'usr/sbin/nginx'), [
    '-p',
    prefix,
    '-c',
    'nginx.conf',
    '-e',
    'stderr',
  ]);
  // Only the master can end its workers.
  onTestFinished(async () => void (await nginx.stop()));

  writeFiles(guide.directory, {
    'bin/systemctl': `#!/bin/sh
      case $2 in
        postgresql) kill -HUP $(head -1 '${postgres.data}/postmaster.pid') ;;
        nginx) kill -HUP $(cat '${prefix}/nginx.pid') ;;
      esac`,
  });
  await guide.sh(`chmod +x bin/systemctl; PATH=$PWD/bin:$PATH; export PGPORT=${postgres.port}
    echo "include_dir = '${POSTGRES_HOME}/conf.d'" >> '${postgres.data}/postgresql.conf'
    sudo() { shift 2; "$@" '${await postgres.database()}'; }`);
}

testGuide(
  'ordinary-software.md',
  async (guide) => {
    await guide.sh('castellan serve --config castellan.yaml >serve.log 2>&1 &');
    await installServers(guide);
    await guide.until('curl -fsS http://127.0.0.1:15014/readyz');
    await guide.follow('1. Add the names');
    await guide.until('grep reloaded serve.log');
    await guide.follow('2. Start the agent', '3. PostgreSQL', 'Log in', '4. nginx', 'Call it');
    const serialsIn = async (heading: string) => [...new Set((await guide.follow(heading)).match(/serial=\w+/g))];
    const before = [...(await serialsIn('5. Java')), ...(await serialsIn('6. Watch a renewal'))];

    const areRenewed = (serials: string[]) => serials.length === 1 && !before.includes(serials[0]);
    await expect.poll(() => serialsIn('6. Watch a renewal'), { timeout: 60_000, interval: 1000 }).toSatisfy(areRenewed);
    await guide.follow('Log in', 'Call it');
    expect(await serialsIn('5. Java')).toSatisfy(areRenewed);
  },
  { ports: [8443], replace },
);
