import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import { type Address, formatAddress } from '../runtime/address.js';

/** Room for a whole cluster's pods to connect at once. The kernel caps it at net.core.somaxconn. */
const BACKLOG = 16384;

/** Gives the address that was bound, which tells the port when 0 was asked for. */
export async function listen(server: Server, address: Address, setting: string): Promise<Address> {
  try {
    await once(server.listen({ ...address, backlog: BACKLOG }), 'listening');
  } catch (cause) {
    throw new Error(`cannot listen on ${formatAddress(address)}; free that address or change ${setting}`, { cause });
  }
  return { host: address.host, port: (server.address() as AddressInfo).port };
}
