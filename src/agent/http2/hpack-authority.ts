// Replaces the value of :authority in HPACK header blocks (RFC 7541), and copies every other byte.
//
// No string is decoded and no table size is counted. An index says only how many entries were added after the one that
// it names, so it means the same on both sides as long as each entry is added on both. Our value is one byte, the
// least that is valid, so the server never evicts an entry that the client still has.

const STATIC_ENTRIES = 61;
const STATIC_AUTHORITY = 1;
/** An entry counts for at least 32 bytes (4.1), and the server allows the default table of 4,096. */
const MAX_DYNAMIC_ENTRIES = 4096 / 32;
const HUFFMAN = 0x80;
const PLAIN_NAME = Buffer.from(':authority');
/** A string has only one Huffman coding (5.2). */
const HUFFMAN_NAME = Buffer.from('b83b5339ec327d7f', 'hex');
const REPLACEMENT = Buffer.from('\x01_');
const MAX_INTEGER_SHIFT = 28;

/** Gives a function for the header blocks of one connection, in their order. It throws if a block is malformed. */
export function authorityReplacer(): (block: Buffer) => Buffer {
  /** For each entry of the dynamic table, newest first, whether its name is :authority. */
  const dynamic: boolean[] = [];
  const isAuthority = (index: number): boolean =>
    index === STATIC_AUTHORITY || dynamic[index - STATIC_ENTRIES - 1] === true;

  return (block) => {
    const reader = readerOf(block);
    const parts: Buffer[] = [];
    let copied = 0;

    function readLiteral(prefixBits: number): boolean {
      const index = reader.integer(prefixBits);
      const name = index === 0 ? reader.string() : undefined;
      const found = name ? name.bytes.equals(name.huffman ? HUFFMAN_NAME : PLAIN_NAME) : isAuthority(index);
      const valueStart = reader.offset();
      reader.string();
      if (found) {
        parts.push(block.subarray(copied, valueStart), REPLACEMENT);
        copied = reader.offset();
      }
      return found;
    }

    while (reader.offset() < block.length) {
      const first = block.readUInt8(reader.offset());
      // In turn: an indexed field (6.1), a literal that is added to the table (6.2.1), a change of the table's size
      // (6.3), and a literal that is not added (6.2.2, 6.2.3).
      if (first & 0x80) reader.integer(7);
      else if (first & 0x40) dynamic.unshift(readLiteral(6));
      else if (first & 0x20) reader.integer(5);
      else readLiteral(4);
      if (dynamic.length > MAX_DYNAMIC_ENTRIES) dynamic.pop();
    }
    return Buffer.concat([...parts, block.subarray(copied)]);
  };
}

interface Reader {
  offset(): number;
  integer(prefixBits: number): number;
  string(): { readonly huffman: boolean; readonly bytes: Buffer };
}

/** HPACK's two primitives (5.1, 5.2). */
function readerOf(block: Buffer): Reader {
  let offset = 0;

  function take(length: number): Buffer {
    if (length > block.length - offset) throw new Error('a header block is cut short');
    offset += length;
    return block.subarray(offset - length, offset);
  }

  function integer(prefixBits: number): number {
    const limit = 2 ** prefixBits - 1;
    let value = take(1).readUInt8() & limit;
    for (let shift = 0, more = value === limit; more; shift += 7) {
      if (shift > MAX_INTEGER_SHIFT) throw new Error('a header block has an integer that is too long');
      const byte = take(1).readUInt8();
      value += (byte & 0x7f) * 2 ** shift;
      more = byte >= 0x80;
    }
    return value;
  }

  return {
    offset: () => offset,
    integer,
    string: () => ({ huffman: Boolean((block[offset] ?? 0) & HUFFMAN), bytes: take(integer(7)) }),
  };
}
