import { readFileSync } from 'node:fs';
import { Server, ServerCredentials } from '@grpc/grpc-js';

// The floor for a server on grpc-js: it answers CreateCertificate with an empty message. This is JavaScript, so that no
// loader shares its process. It reads its serving key pair as JSON on standard input, and prints its address.

const { serving } = JSON.parse(readFileSync(0, 'utf8'));
const server = new Server({ 'grpc.enable_channelz': 0 });
const unchanged = (bytes) => bytes;
server.register(
  '/istio.v1.auth.IstioCertificateService/CreateCertificate',
  (_call, reply) => reply(null, Buffer.alloc(0)),
  unchanged,
  unchanged,
  'unary',
);
const pair = { private_key: Buffer.from(serving.key), cert_chain: Buffer.from(serving.cert) };
server.bindAsync('127.0.0.1:0', ServerCredentials.createSsl(null, [pair]), (error, port) => {
  if (error) throw error;
  console.log(`127.0.0.1:${port}`);
});
