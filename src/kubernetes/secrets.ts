import { apiPath, type KubernetesObject } from './objects.js';

export interface SecretObject extends KubernetesObject {
  readonly type?: string;
  /** In base64. */
  readonly data?: Readonly<Record<string, string>>;
}

export type Texts = Readonly<Record<string, string | undefined>>;

export const MANAGED_BY = { 'app.kubernetes.io/managed-by': 'castellan' } as const;

export const secretsPath = (namespace: string): string => apiPath`/api/v1/namespaces/${namespace}/secrets`;
export const secretPath = (namespace: string, name: string): string => secretsPath(namespace) + apiPath`/${name}`;

export function textsOf({ data = {} }: SecretObject): Texts {
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]));
}

export function dataOf(texts: Readonly<Record<string, string>>): Record<string, string> {
  return Object.fromEntries(Object.entries(texts).map(([key, text]) => [key, Buffer.from(text).toString('base64')]));
}
