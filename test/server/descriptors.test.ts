import { expect, test } from 'vitest';
import { descriptorWarning, maxGrpcConnections, maxPageConnections } from '../../src/server/descriptors.js';

test.each([
  [64, 1, 4],
  [1024, 640, 64],
  [4096, 2560, 256],
  [53_024, 50_000, 1000],
  [Infinity, 50_000, 1000],
])('%d descriptors allow %d gRPC connections, and %d for each listener of pages', (descriptors, grpc, pages) => {
  expect([maxGrpcConnections(50_000, descriptors), maxPageConnections(descriptors)]).toEqual([grpc, pages]);
});

test('there is a warning only if the limit is lower than configured', () => {
  expect(descriptorWarning(640, 1024)).toBeUndefined();
  expect(descriptorWarning(641, 1024)).toContain('1024 open files leaves room for 640 connections, not 641');
});
