import { once } from 'node:events';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import * as grpc from '@grpc/grpc-js';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { TrustClient, TrustService } from '../../src/generated/castellan/v1/trust.js';
import { peerId, watchIdentity } from '../../src/index.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { writePrivateKey } from '../../src/pki/signer.js';
import { API, WEB } from '../support/castellan.js';
import { scratch, writeFiles } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { testScheduler } from '../support/scheduler.js';

let ca: Awaited<ReturnType<typeof startEmbedded>>;
let otherCa: typeof ca;
beforeAll(async () => {
  [ca, otherCa] = [await startEmbedded(), await startEmbedded()];
});

async function filesOf(token: string, from = ca) {
  const { key, chain, roots } = await from.request({ token });
  return {
    'key.pem': writePrivateKey(key),
    'cert-chain.pem': writeCertificates(chain),
    'root-cert.pem': writeCertificates(roots),
  };
}

async function service(files: Record<string, string>) {
  const [directory, scheduler] = [scratch(files), testScheduler({ timers: false })];
  const log = { debug: vi.fn(), info: vi.fn(), warn: vi.fn(), error: vi.fn() };
  const identity = await watchIdentity(directory, { scheduler, log });
  onTestFinished(identity.close);
  async function replace(changed: Record<string, string>) {
    writeFiles(directory, changed);
    await scheduler.tick();
  }
  return { ...identity, replace, log };
}

// Each serves the caller's ID, and gives a client whose every call is on a new connection.
const https = {
  async serve(identity, peers, served = vi.fn()) {
    const server = identity.httpsServer(peers, (request, response) => {
      served();
      response.end(peerId(request.socket));
    });
    onTestFinished(() => void server.close());
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return server.address().port;
  },
  client(identity, peers, options = {}) {
    const agent = identity.httpsAgent(peers, { keepAlive: false });
    return async (port) => text((await once(get({ host: '127.0.0.1', port, agent, ...options }), 'response'))[0]);
  },
  refused: /socket hang up|ECONNRESET|EPIPE/,
};

const overGrpc = {
  async serve(identity, peers, served = vi.fn()) {
    const server = new grpc.Server();
    server.addService(TrustService, {
      getRoots(call, reply) {
        served();
        reply(null, { roots: [peerId(call)], formerRoots: [] });
      },
    });
    onTestFinished(() => server.forceShutdown());
    return promisify(server.bindAsync).call(server, '127.0.0.1:0', identity.grpcServerCredentials(grpc, peers));
  },
  client(identity, peers) {
    const credentials = identity.grpcClientCredentials(grpc, peers);
    const options = { 'grpc.use_local_subchannel_pool': 1, 'grpc.ssl_target_name_override': 'api.test' };
    return async (port) => {
      const client = new TrustClient(`127.0.0.1:${port}`, credentials, { ...options, 'grpc.enable_http_proxy': 0 });
      // It stays open, so that the credentials have to follow a renewal while they are in use.
      onTestFinished(() => client.close());
      return (await promisify(client.getRoots).call(client, {})).roots[0];
    };
  },
  refused: `PERMISSION_DENIED: the peer is ${WEB}, which is not accepted here`,
};

describe.each([
  ['https', https],
  ['gRPC', overGrpc],
])('over %s', (_name, { serve, client, refused }) => {
  const both = async () => [await service(await filesOf('api-token')), await service(await filesOf('web-token'))];

  test('both sides accept a listed ID, and follow a renewal onto another root', async () => {
    const [api, web] = await both();
    const port = await serve(api, ['spiffe://cluster.local/vm/**', 'spiffe://cluster.local/ns/demo/sa/*']);
    const call = client(web, API);
    expect(await call(port)).toBe(WEB);

    await api.replace(await filesOf('api-token', otherCa));
    await expect(call(port)).rejects.toThrow(/unable to verify|unable to get|self.signed/);
    await web.replace(await filesOf('web-token', otherCa));
    expect(await call(port)).toBe(WEB);
  });

  test('a client with another ID never reaches the handler', async () => {
    const [[api, web], served] = [await both(), vi.fn()];
    await expect(client(web, API)(await serve(api, API, served))).rejects.toThrow(refused);
    expect(served).not.toHaveBeenCalled();
  });

  test('a client with the right ID from another CA never reaches the handler', async () => {
    const [[api, web], served] = [await both(), vi.fn()];
    await web.replace({ ...(await filesOf('web-token', otherCa)), 'root-cert.pem': otherCa.roots() + ca.roots() });
    await expect(client(web, API)(await serve(api, WEB, served))).rejects.toThrow(
      /hang up|ECONNRESET|EPIPE|alert|UNAVAILABLE/,
    );
    expect(served).not.toHaveBeenCalled();
  });

  test('a server with another ID is sent no request', async () => {
    const [[api, web], served] = [await both(), vi.fn()];
    await expect(client(web, WEB)(await serve(api, WEB, served))).rejects.toThrow(`the peer is ${API}, which is not`);
    expect(served).not.toHaveBeenCalled();
  });
});

test("a request's own options do not turn the check off", async () => {
  const [api, web] = [await service(await filesOf('api-token')), await service(await filesOf('web-token'))];
  const call = https.client(web, WEB, { rejectUnauthorized: false, checkServerIdentity: () => undefined });
  await expect(call(await https.serve(api, WEB))).rejects.toThrow(`the peer is ${API}`);
});

test('files that do not belong together are logged, and the last good ones stay', async () => {
  const [api, web] = [await service(await filesOf('api-token')), await service(await filesOf('web-token'))];
  await web.replace({ 'key.pem': (await filesOf('web-token'))['key.pem'] });
  expect(web.log.error.mock.calls).toEqual([[{ topic: 'identity' }, expect.stringContaining('is for another key')]]);
  expect(await https.client(web, API)(await https.serve(api, WEB))).toBe(WEB);
});

test('an empty directory, no peers and a malformed peer are refused at once', async () => {
  await expect(watchIdentity(scratch())).rejects.toThrow('holds no identity');
  const web = await service(await filesOf('web-token'));
  expect(web.id()).toBe(WEB);
  expect(() => web.httpsServer([])).toThrow('name the peers to accept');
  expect(() => web.httpsAgent('spiffe://cluster.local/web-*')).toThrow('a wildcard must be a whole path segment');
});
