import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { credentials, Metadata } from '@grpc/grpc-js';
import { expect, onTestFinished } from 'vitest';
import { startAgent } from '../../src/agent/agent.js';
import { agentSettings } from '../../src/agent/settings.js';
import { requireRecord } from '../../src/ca/continuity/creation.js';
import { generationsOf } from '../../src/ca/record.js';
import { parseSettings } from '../../src/config/parse.js';
import { createJoinToken } from '../../src/enrolment/join-tokens.js';
import {
  DeltaDiscoveryRequest,
  Secret,
  SecretDiscoveryServiceClient,
} from '../../src/generated/envoy/service/secret/v3/sds.js';
import { SpiffeWorkloadAPIClient } from '../../src/generated/spiffe/workload.js';
import { BIN, jsonLines, WEB } from './castellan.js';
import { scratch } from './directory.js';
import { movableClock, openTestCore, startEmbedded } from './embedded.js';
import { opensslVerify } from './openssl.js';
import { freePort, launch, waitFor } from './process.js';
import { testScheduler } from './scheduler.js';

export const SECRET_TYPE = 'type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret';

/** A CA that can be stopped and started on the same port, with what an admin command would have. */
export async function startAgentCa(settings: Record<string, unknown> = {}, clock = movableClock()) {
  const address = `127.0.0.1:${await freePort()}`;
  const all = { dataDir: scratch(), server: { listen: address, drainTimeout: '0s' }, ...settings };
  const start = (more = {}) => startEmbedded({ ...all, ...more }, { clock });
  const ca = {
    address,
    clock,
    server: await start(),
    core: await openTestCore(all, { clock }),
    async restart(more = {}) {
      await ca.server.stop();
      ca.server = await start(more);
    },
    async token(id = WEB) {
      const pins = generationsOf(await requireRecord(ca.core)).flatMap(({ anchors }) => anchors);
      return createJoinToken(ca.core.store, { id, pins, createdAt: clock(), expiresAt: clock() + 1e11, uses: 1 });
    },
    /** Settings for an agent that enrols here. */
    enrolling: async (id = WEB) => ({ servers: [address], token: await ca.token(id), out: scratch() }),
  };
  return ca;
}

/** An agent in this process, until the test ends. */
export async function startTestAgent(
  settings: Record<string, unknown>,
  clock = movableClock(),
  scheduler = testScheduler(),
) {
  const log: { msg: string }[] = [];
  const note = (fields, msg?: string) => void log.push(msg === undefined ? { msg: fields } : { ...fields, msg });
  const parsed = parseSettings(agentSettings, settings, 'the settings');
  const agent = await startAgent(parsed, { debug: note, info: note, warn: note, error: note }, clock, scheduler);
  onTestFinished(agent.stop);
  const until = (probe) => waitFor(async () => probe() || (await scheduler.tick().then(probe)));
  /** Lets time pass and runs what is then due. Gives the SVID that the agent then has. */
  async function after(duration: number) {
    clock.advance(duration);
    await scheduler.tick();
    return agent.identity.get();
  }
  return {
    ...agent,
    log,
    after,
    /** The same, up to the time for which it has planned its next renewal. */
    whenDue: () => after(Date.parse(log.findLast(({ renewAt }) => renewAt).renewAt) + 2000 - clock()),
    /** Waits for an SVID, other than `previous`. */
    svid: (previous?) => until(() => agent.identity.get() !== previous && agent.identity.get()),
    logged: (pattern: RegExp) => until(() => log.find(({ msg }) => pattern.test(msg))),
    get: (path: string) => fetch(`http://${agent.httpAddress}${path}`),
  };
}

/** One that works only when the test waits for it, so that it cannot act between two moves of the clocks. */
export const startSteppedAgent = (settings: Record<string, unknown>, clock = movableClock()) =>
  startTestAgent(settings, clock, testScheduler({ timers: false }));

/** The built `castellan agent`. */
export function launchAgent(args: string[], options?: Parameters<typeof launch>[2]) {
  const agent = launch(process.execPath, [BIN, 'agent', ...args], options);
  const events = (name: string) => jsonLines(agent.output.stderr).filter(({ msg }) => msg === name);
  return { ...agent, events, logged: (name: string) => agent.until(() => events(name)[0]) };
}

/** Reads the three files from `directory`, and checks with Node alone that they belong together. */
export function readIdentity(directory: string) {
  const [key, chain, roots] = ['key.pem', 'cert-chain.pem', 'root-cert.pem'].map((name) =>
    readFileSync(join(directory, name), 'utf8'),
  );
  const leaf = new X509Certificate(chain);
  expect(leaf.checkPrivateKey(createPrivateKey(key))).toBe(true);
  return { key, chain, roots, leaf };
}

/** The same, as a careful reader does it while an agent runs. */
export const readCurrent = (directory: string) => readIdentity(realpathSync(join(directory, '..data')));

function collect(client, call) {
  const seen = { messages: [], error: undefined, call };
  call.on('data', (message) => seen.messages.push(message));
  call.on('error', (error) => Object.assign(seen, { error }));
  onTestFinished(() => {
    call.cancel();
    client.close();
  });
  return Object.assign(seen, { message: (index: number) => waitFor(() => seen.messages[index]) });
}

export function openSds(socket: string, resourceNames: string[], typeUrl = SECRET_TYPE, options = {}) {
  const client = new SecretDiscoveryServiceClient(`unix:${socket}`, credentials.createInsecure(), options);
  const stream = collect(client, client.streamSecrets());
  const send = (fields = {}) =>
    stream.call.write({ versionInfo: '', responseNonce: '', resourceNames, typeUrl, ...fields });
  send({ node: { id: 'test-proxy' } });
  /** The secrets of a response, by name, as PEM. */
  async function secrets(index: number) {
    const decoded = (await stream.message(index)).resources.map(({ value }) => Secret.decode(value));
    return Object.fromEntries(
      decoded.map(({ name, tlsCertificate, validationContext }) => [
        name,
        {
          chain: tlsCertificate?.certificateChain.inlineBytes.toString(),
          key: tlsCertificate?.privateKey.inlineBytes.toString(),
          roots: validationContext?.trustedCa.inlineBytes.toString(),
        },
      ]),
    );
  }
  return Object.assign(stream, { send, secrets });
}

export function openDeltaSds(socket: string, first: object) {
  const client = new SecretDiscoveryServiceClient(`unix:${socket}`, credentials.createInsecure());
  const stream = collect(client, client.deltaSecrets());
  const send = (fields: object) => stream.call.write(DeltaDiscoveryRequest.create({ typeUrl: SECRET_TYPE, ...fields }));
  send({ node: { id: 'test-proxy' }, ...first });
  return Object.assign(stream, { send });
}

export function openWorkloadApi(
  socket: string,
  method = 'fetchX509Svid',
  headers = { 'workload.spiffe.io': 'true' },
  options = {},
) {
  const client = new SpiffeWorkloadAPIClient(`unix:${socket}`, credentials.createInsecure(), options);
  return collect(client, client[method]({}, Metadata.fromHttp2Headers(headers)));
}

/** Enrols an agent and has it renew twice. */
export async function enrolAndRenew(ca, root: string) {
  const settings = await ca.enrolling();
  const agent = await startSteppedAgent(settings);
  let held = await agent.svid();
  for (let renewals = 0; renewals < 2; renewals++) {
    await agent.whenDue();
    held = await agent.svid(held);
  }
  expect(held.id).toBe(WEB);
  expect(opensslVerify(readIdentity(settings.out).chain, root)).toBe('OK');
  await expect
    .poll(() => ca.server.audit().map(({ verifier }) => verifier))
    .toEqual(['join-token', 'client-certificate', 'client-certificate']);
  return { agent, held };
}
