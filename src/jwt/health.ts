import type { CaContext } from '../ca/context.js';
import { reportLoss } from '../ca/continuity/incidents.js';
import type { AuthorityRecord } from '../ca/record.js';
import { type Signer, verifying } from '../pki/signer.js';
import { explain } from '../runtime/errors.js';
import type { HealthCheck } from '../runtime/health.js';
import { MINUTE } from '../runtime/time.js';
import { inForce, type ListedKey, openListedKey, readJwtRecord } from './record.js';

/** Has the current JWT key and the next one sign. One that this process has read before is written back if it is lost. */
export function jwtKeyCheck(context: CaContext, ca: () => AuthorityRecord): HealthCheck {
  const { store, keys, problems } = context;
  let seen = new Map<string, Signer>();

  async function inUse(): Promise<ListedKey[]> {
    const record = inForce(await readJwtRecord(store), ca());
    return [record?.current, record?.next].flatMap((key) => key ?? []);
  }

  async function open(listed: ListedKey): Promise<Signer> {
    try {
      return await openListedKey(context, listed);
    } catch (cause) {
      const signer = seen.get(listed.kid);
      // A key is destroyed only after the record has dropped it, so one that is listed even now was lost.
      const lost = signer && (await inUse()).some(({ kid }) => kid === listed.kid);
      if (!lost || !signer.privateKey || !(await keys.putBack(listed.key, signer.privateKey))) throw cause;
      reportLoss(problems, 'key', `key ${listed.key.reference} has been written back, after this: ${explain(cause)}`);
      return signer;
    }
  }

  async function run(): Promise<string> {
    const listed = await inUse();
    seen = new Map([...seen].filter(([kid]) => listed.some((key) => key.kid === kid)));
    for (const key of listed) {
      try {
        const signer = await open(key);
        seen.set(key.kid, signer);
        await verifying(signer).sign(Buffer.from('Castellan checks that this key signs'));
      } catch (cause) {
        const remedy = 'if it is lost, run `castellan jwt rotate --emergency`';
        throw new Error(`JWT key ${key.kid} cannot sign (${remedy})`, { cause });
      }
    }
    const [current, next] = listed;
    if (!current) return 'there is none yet; a server makes one';
    return `${current.kid} signs${next ? `, and ${next.kid} is next` : ''}`;
  }

  return { name: 'jwt key', interval: MINUTE, run };
}
