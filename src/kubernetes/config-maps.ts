import { apiPath, type KubernetesObject } from './objects.js';

export interface ConfigMapObject extends KubernetesObject {
  readonly data?: Readonly<Record<string, string>>;
}

export const configMapsPath = (namespace: string): string => apiPath`/api/v1/namespaces/${namespace}/configmaps`;
export const configMapPath = (namespace: string, name: string): string => configMapsPath(namespace) + apiPath`/${name}`;
