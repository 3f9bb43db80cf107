import { scratch } from './directory.js';
import { run } from './process.js';

/** Opens `url` in headless Chromium, which can resolve no name and so reaches nothing but loopback addresses. */
export function chromium(url: string, ...args: string[]) {
  const quiet = [
    '--no-first-run',
    '--disable-background-networking',
    '--disable-component-update',
    '--disable-sync',
    '--disable-quic',
  ];
  return run('chromium', [
    '--headless',
    '--disable-gpu',
    '--no-proxy-server',
    '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    `--user-data-dir=${scratch()}`,
    ...quiet,
    ...(process.getuid?.() === 0 ? ['--no-sandbox'] : []),
    ...args,
    url,
  ]);
}
