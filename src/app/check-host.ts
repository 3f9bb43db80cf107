import { access, constants, stat } from 'node:fs/promises';
import { createServer, type Server } from 'node:net';
import { dirname } from 'node:path';
import type { Config } from '../config/schema.js';
import type { Certificate } from '../pki/certificate.js';
import { type Address, formatAddress } from '../runtime/address.js';
import { type Finding, runCheck } from '../runtime/health.js';
import { fetchText } from '../runtime/http-text.js';
import { listen } from '../server/listen.js';

// What `serve` needs of the machine itself.

const LOOPBACK_OF: Record<string, string> = { '0.0.0.0': '127.0.0.1', '::': '::1' };

/** Binds each address for a moment. One that is taken passes only if this CA is what serves on `http.listen`. */
export async function checkListeners(
  { server, http, federation }: Config,
  roots: readonly Certificate[],
): Promise<Finding[]> {
  const listeners = {
    'server.listen': server.listen,
    'http.listen': http.listen,
    'federation.endpoint.listen': federation.endpoint?.listen,
  };
  const configured = Object.entries(listeners).flatMap(([name, address]) => (address ? [{ name, address }] : []));

  async function isOurs(): Promise<boolean> {
    const { host, port } = http.listen;
    if (port === 0 || roots.length === 0) return false;
    const url = new URL(`http://${formatAddress({ host: LOOPBACK_OF[host] ?? host, port })}/bundle.pem`);
    const served = await fetchText(url).catch(() => '');
    return roots.some(({ pem }) => served.includes(pem));
  }

  const bound: Server[] = [];
  async function bind(name: string, address: Address): Promise<string> {
    const probe = createServer((socket) => socket.destroy());
    try {
      await listen(probe, address, name);
      bound.push(probe);
      return `${formatAddress(address)} is free`;
    } catch (error) {
      const taken = ((error as Error).cause as NodeJS.ErrnoException).code === 'EADDRINUSE';
      if (taken && (await isOurs())) return `${formatAddress(address)} is in use, and this CA is running here`;
      throw error;
    }
  }

  const findings: Finding[] = [];
  // All are held to the end, which finds two settings with one address. Without an HTTP port, nobody can be asked.
  for (const { name, address } of configured) {
    findings.push(
      await runCheck({ name, warnsOnly: http.listen.port === 0 && roots.length > 0, run: () => bind(name, address) }),
    );
  }
  await Promise.all(bound.map((probe) => new Promise((closed) => probe.close(closed))));
  return findings;
}

/** It makes no file: one made by whoever runs `check` might shut the server's own user out. */
export async function checkAuditFile(file: string): Promise<string> {
  try {
    let path = file;
    while (!(await stat(path).catch(unlessMissing))) path = dirname(path);
    if (path === file && (await stat(file)).isDirectory()) throw new Error('it is a directory');
    await access(path, constants.W_OK);
    return `${file} can be written`;
  } catch (cause) {
    throw new Error(`cannot open the audit log ${file}; correct audit.file`, { cause });
  }
}

function unlessMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error;
}
