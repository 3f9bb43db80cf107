import type { Extensions } from './app/core.js';
import { type RunningCa, serve } from './app/serve.js';
import { loadConfig } from './config/load.js';
import type { Settings } from './config/schema.js';

export type { KeyStore } from '../keystores/keystore.js';
export { checkMesh, type Finding } from './access/check.js';
export { type ConversionResult, convertMesh } from './access/convert.js';
export { type Change, type Difference, diffMeshes } from './access/diff.js';
export { type Call, type Explanation, explainCall } from './access/explain.js';
export { parseMesh } from './access/load.js';
export { accessMatrix, type Matrix } from './access/matrix.js';
export type { Mesh } from './access/model/mesh.js';
export { matrixPage } from './access/render/matrix-page.js';
export { sarifOf } from './access/render/sarif.js';
export { type Compiled, type CompileOptions, compileEnvoy } from './admin/access/compile.js';
export { type ReadOptions, readMesh } from './admin/access/read.js';
export { type EnrollOptions, enroll } from './agent/identity/enroll.js';
export {
  type CertificateCall,
  type CertificateReply,
  type Client,
  type ClientSettings,
  createClient,
} from './client/client.js';
export { type JwtSvidCall, requestJwtSvid } from './client/jwt-svid.js';
export { requestSvid, type Svid } from './client/svid.js';
export type { KeyType, Signer } from './pki/signer.js';
export { parseSpiffeId, type SpiffeId } from './pki/spiffe-id.js';
export { Refusal, type RefusalKind } from './runtime/errors.js';
export { type ServiceIdentity, type WatchOptions, watchIdentity } from './service-tls/identity.js';
export { type Peers, peerId } from './service-tls/peers.js';
export type { Caller, Credentials, Verifier } from './verifiers/verifier.js';
export type { Extensions, RunningCa, Settings };

export interface CaOptions extends Extensions {
  /** The path of a configuration file, or the same settings as an object. */
  readonly config?: string | Settings;
}

/**
 * Runs the CA in this process.
 *
 * @example
 * const ca = await startCa({ config: { dataDir: './data' }, verifiers: [myVerifier] });
 * await ca.stop();
 */
export async function startCa({ config, ...extensions }: CaOptions = {}): Promise<RunningCa> {
  return serve(loadConfig(config), extensions);
}
