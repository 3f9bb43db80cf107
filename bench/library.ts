import { createCsr } from '../src/pki/create-csr.js';
import { generateKey, localSigner } from '../src/pki/signer.js';
import { loadX509 } from '../src/pki/x509-library.js';

const ROUNDS = 2000;

/** Microseconds of CPU that @peculiar/x509 alone takes to parse and verify an RSA-2048 CSR and sign it with P-256. */
export async function libraryCpu() {
  const x509 = await loadX509();
  const algorithm = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
  const { privateKey } = await crypto.subtle.generateKey(algorithm, false, ['sign']);
  const pem = await createCsr(localSigner(await generateKey('RSA-2048')));
  const { digitalSignature, keyEncipherment } = x509.KeyUsageFlags;

  async function issue() {
    const csr = new x509.Pkcs10CertificateRequest(pem);
    if (!(await csr.verify())) throw new Error('the library refused a good CSR');
    const certificate = await x509.X509CertificateGenerator.create({
      issuer: 'O=cluster.local',
      publicKey: csr.publicKey,
      signingKey: privateKey,
      signingAlgorithm: algorithm,
      extensions: [
        new x509.BasicConstraintsExtension(false, undefined, true),
        new x509.KeyUsagesExtension(digitalSignature | keyEncipherment, true),
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
        new x509.AuthorityKeyIdentifierExtension('01'.repeat(20)),
        new x509.SubjectAlternativeNameExtension(
          [{ type: 'url', value: 'spiffe://cluster.local/ns/bench/sa/app' }],
          true,
        ),
      ],
    });
    return certificate.toString('pem');
  }

  for (let round = 0; round < ROUNDS; round++) await issue();
  const before = process.cpuUsage();
  for (let round = 0; round < ROUNDS; round++) await issue();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / ROUNDS;
}
