import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { inSlices } from '../runtime/slices.js';

// A list of every machine is tens of megabytes. `JSON.stringify` and the generated encoder would each hold the event
// loop for all of it.

/** The number of `AdminResponse.result`. */
const RESULT_FIELD = 1;

/** What `JSON.stringify` gives for plain data, with each element of an array in a piece of its own. */
function* jsonPieces(value: unknown): Generator<string> {
  if (Array.isArray(value)) {
    yield '[';
    for (const [index, item] of value.entries()) yield `${index > 0 ? ',' : ''}${JSON.stringify(item ?? null)}`;
    yield ']';
  } else if (value?.constructor === Object) {
    yield '{';
    const fields = Object.entries(value).filter(([, field]) => field !== undefined);
    for (const [index, [name, field]] of fields.entries()) {
      yield `${index > 0 ? ',' : ''}${JSON.stringify(name)}:`;
      yield* jsonPieces(field);
    }
    yield '}';
  } else yield JSON.stringify(value ?? null);
}

/** The `AdminResponse` that has `result` as JSON, encoded in slices. */
export async function encodeResult(result: unknown): Promise<Buffer> {
  const pieces: string[] = [];
  let length = 0;
  for await (const piece of inSlices(jsonPieces(result))) {
    pieces.push(piece);
    length += Buffer.byteLength(piece);
  }
  const header = new BinaryWriter().tag(RESULT_FIELD, WireType.LengthDelimited).uint32(length).finish();
  const message = Buffer.alloc(header.length + length);
  message.set(header);
  let offset = header.length;
  for await (const piece of inSlices(pieces)) offset += message.write(piece, offset);
  return message;
}
