import { apiPath, type KubernetesObject } from '../kubernetes/objects.js';

// With ENABLE_CLUSTER_TRUST_BUNDLE_API, Istio's pods mount this one object in place of their namespace's ConfigMap.

export interface ClusterTrustBundle extends KubernetesObject {
  readonly spec: { readonly signerName?: string; readonly trustBundle: string };
}

export const SIGNER_NAME = 'istio.io/istiod-ca';
/** The version that Istio uses. */
export const TRUST_BUNDLES_PATH = '/apis/certificates.k8s.io/v1beta1/clustertrustbundles';

/** Kubernetes requires the signer's name as a prefix. */
export const trustBundleName = (suffix: string): string => `${SIGNER_NAME.replace('/', ':')}:${suffix}`;
export const trustBundlePath = (suffix: string): string => TRUST_BUNDLES_PATH + apiPath`/${trustBundleName(suffix)}`;
