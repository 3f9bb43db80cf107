import { expect, test } from 'vitest';
import { sourcesWith } from '../support/sources.js';

test('only policy makes an approved request', () => {
  expect(sourcesWith(/\bas Approved\b|<Approved>/)).toEqual(['src/issuance/policy.ts']);
});

test('outside ca/, only an issuer that passes its order on calls an issuer directly', () => {
  const outside = sourcesWith(/(?<!authority)\.issue\(/).filter((file) => !file.startsWith('src/ca/'));
  expect(outside).toEqual(['src/revocation/crl/shared-issuer.ts']);
});

test("only the server's own certificate is issued without policy", () => {
  expect(sourcesWith(/\.issueServing\(/)).toEqual(['src/server/serving-certificate.ts']);
});
