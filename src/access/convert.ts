import { manifestOf } from './convert/old-kinds.js';
import { type Location, locate } from './location.js';
import type { Fields } from './manifests/manifest.js';
import type { Mesh } from './model/mesh.js';

export interface ConversionResult {
  /** Current resources to apply, each with the old one that it came from. */
  readonly documents: readonly { readonly from: string; readonly manifest: Fields }[];
  /** `lost` is what has no equivalent or could not be read. `changed` is converted, and behaves a little differently. */
  readonly notes: readonly (Location & { readonly type: 'lost' | 'changed'; readonly message: string })[];
}

/** Istio's policy from before 1.5, and Mixer's checks, as current resources. */
export function convertMesh({ conversion, problems }: Mesh): ConversionResult {
  const unread = problems
    .filter(({ type }) => type !== 'duplicate')
    .map((problem) => ({ ...problem, type: 'lost' as const }));
  return {
    documents: conversion.documents.map((document) => ({
      from: document.from.resource.id,
      manifest: manifestOf(document),
    })),
    notes: [...unread, ...conversion.notes].map(({ type, message, ...place }) => ({ type, message, ...locate(place) })),
  };
}
