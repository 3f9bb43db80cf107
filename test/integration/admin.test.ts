import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { sealer } from '../../src/admin/backup/sealing.js';
import { admin, BIN, castellan, startServer, WEB, writeConfig } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { openTestCore, startEmbedded } from '../support/embedded.js';
import { launch } from '../support/process.js';

test("a command's line reaches the standard output of one worker of one replica, and says who ran it", async () => {
  const config = writeConfig({ server: { workers: 2 } });
  const servers = [await startServer(config), await startServer(config)];
  const lines = () => servers.flatMap((server) => server.audited('admin'));
  const env = { ...process.env, SUDO_USER: 'ops', SSH_CONNECTION: '192.0.2.7 50022 192.0.2.1 22' };
  await castellan(['token', 'create', '--id', WEB, '--config', config], { env });
  await expect.poll(lines).not.toEqual([]);
  for (const server of servers) await server.stop();
  expect(lines()).toMatchObject([{ command: 'token create', by: { sudoUser: 'ops', sshClient: '192.0.2.7' } }]);
});

describe('a backup that is stopped', () => {
  const dataDir = scratch();
  const config = writeConfig({ dataDir });

  // A ledger that takes long enough to write for a signal to come in the middle.
  beforeAll(async () => {
    const ca = await startEmbedded({ dataDir });
    await ca.request();
    await ca.stop();
    const { ledger } = await openTestCore({ dataDir });
    const [entry] = await ledger.find({ limit: 1 });
    await ledger.append(Array.from({ length: 60_000 }, (_, index) => ({ ...entry, serial: `01${index}` })));
  });

  async function stoppedBy(signal) {
    const directory = scratch();
    const backup = launch(process.execPath, [BIN, 'backup', '--out', join(directory, 'ca'), '--config', config]);
    await backup.until(() => statSync(join(directory, readdirSync(directory)[0])).size > 1000);
    await backup.stop(signal);
    expect(backup.child.signalCode).toBe(signal);
    return directory;
  }

  test.each(['SIGTERM', 'SIGINT', 'SIGHUP'])('by %s leaves no file, and is audited', async (signal) => {
    expect(readdirSync(await stoppedBy(signal))).toEqual([]);
    const ca = await startEmbedded({ dataDir });
    await ca.stop();
    expect(ca.audited('admin')).toMatchObject([{ outcome: 'failed', error: expect.stringContaining(signal) }]);
  });

  test('by SIGKILL leaves a draft that cannot be opened, which the next attempt removes', async () => {
    const directory = await stoppedBy('SIGKILL');
    const [header, snapshot] = readFileSync(join(directory, readdirSync(directory)[0]), 'utf8').split('\n');
    expect(header.trim()).toBe('unfinished');
    expect(() => sealer(header, '').open(0, Buffer.from(snapshot, 'base64'))).toThrow('unable to authenticate');

    writeFileSync(join(directory, 'ca.notes.partial'), '');
    await admin(config, 'backup', '--out', join(directory, 'ca'));
    expect(readdirSync(directory).sort()).toEqual(['ca', 'ca.notes.partial']);
  });
});
