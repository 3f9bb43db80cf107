import { setTimeout as sleep } from 'node:timers/promises';
import { onTestFinished } from 'vitest';
import { type CertificateCall, createClient } from '../../src/client/client.js';
import { readCertificates } from '../../src/pki/certificate.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { waitFor } from './process.js';

const MAX_CALLS = 20_000;
const PAUSE = 20;

export const newCsr = async () => createCsr(localSigner(await generateKey('P-256')));

/** A few callers, each on its own connection, that keep asking until stopped and note what they get. */
export async function startLoad(
  server: string,
  roots: string,
  callOf: (caller: number) => Partial<CertificateCall> | Promise<Partial<CertificateCall>> = () => ({}),
  callers = 4,
) {
  const csr = await newCsr();
  const received: { serial: string; token?: string; csr: string; notAfter: number }[] = [];
  const refusals: { kind: string; reason: string }[] = [];
  let stopped = false;

  async function keepCalling(caller: number) {
    const client = createClient({ server, roots });
    while (!stopped && received.length + refusals.length < MAX_CALLS) {
      const call = { csr, token: 'web-token', ...(await callOf(caller)) };
      await client.createCertificate(call).then(
        ({ chain }) => {
          const [{ serial, notAfter }] = readCertificates(chain[0]);
          received.push({ serial, notAfter, ...call });
        },
        ({ kind, reason }) => refusals.push({ kind, reason }),
      );
      await sleep(PAUSE);
    }
    client.close();
  }
  const running = Promise.all(Array.from({ length: callers }, (_, caller) => keepCalling(caller)));
  async function stop() {
    stopped = true;
    await running;
  }
  onTestFinished(stop);

  return {
    received,
    refusals,
    stop,
    /** Waits until this many more certificates have come. */
    async progress(count = 20) {
      const goal = received.length + count;
      await waitFor(() => received.length >= goal);
    },
  };
}
