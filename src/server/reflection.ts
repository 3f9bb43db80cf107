import { readFileSync } from 'node:fs';
import { BinaryReader } from '@bufbuild/protobuf/wire';
import type { Server } from '@grpc/grpc-js';
import { ReflectionService } from '@grpc/reflection';
import { packageFile } from '../runtime/package.js';

type Definitions = ConstructorParameters<typeof ReflectionService>[0];

/**
 * Lets a client such as grpcurl work without our proto files. The descriptors are compiled by buf at build time:
 * those that proto-loader makes lack their imports, and Go's protobuf refuses them.
 */
export function addReflection(server: Server): void {
  // A FileDescriptorSet has one field, the repeated file.
  const set = new BinaryReader(readFileSync(packageFile('dist/descriptors.binpb')));
  const fileDescriptorProtos: Uint8Array[] = [];
  while (set.pos < set.len) {
    set.tag();
    fileDescriptorProtos.push(set.bytes());
  }
  const definitions = { all: { fileDescriptorProtos } } as unknown as Definitions;
  new ReflectionService(definitions).addToServer(server);
}
