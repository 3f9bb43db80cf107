import type { Command } from 'commander';
import { summarise } from '../admin/certificate-summary.js';
import type { Core } from '../app/core.js';
import { requireRecord, sourcesOf } from '../ca/context.js';
import { readIssuerNotes } from '../ca/issuers/issuer-notes.js';
import { type AuthorityRecord, shareAnchor } from '../ca/record.js';
import { trustOf } from '../ca/trust.js';
import { type Certificate, readCertificates } from '../pki/certificate.js';
import { explain } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { type JsonOption, jsonOption, withCore } from './options.js';
import { describeCertificate, report, table, when } from './output.js';

export function addStatus(program: Command): void {
  program
    .command('status')
    .description("show the CA's state")
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withCore(command, async (core) => {
        const record = await requireRecord(core);
        const { trustDomain, phase, epoch, current, horizon } = record;
        const { roots } = trustOf(record, core.clock());
        const problems: string[] = [];
        const chain = await chainOf(core, record).catch((error: unknown) => {
          problems.push(explain(error));
          return [];
        });
        const notes = await readIssuerNotes(core);
        problems.push(...notes.flatMap(({ host, problem }) => (problem ? [`${host}: ${problem}`] : [])));
        const status = {
          trustDomain,
          mode: current.mode,
          phase,
          epoch,
          key: current.held?.key,
          store: core.config.store.type,
          intermediates: chain.filter((ca) => !roots.some((root) => root.caId === ca.caId)).map(summarise),
          roots: roots.map(summarise),
          horizon: horizon > 0 ? formatTime(horizon) : undefined,
          issuers: notes.map(({ host, signsUntil }) => ({ host, signsUntil: formatTime(signsUntil) })),
          problems,
        };
        const now = core.clock();
        report(options, status, () =>
          table([
            ['Trust domain', trustDomain],
            ['Mode', current.mode],
            ['Rotation', phase],
            ['Store', status.store],
            ...(status.key ? [['Key', `${status.key.reference} (${status.key.store})`]] : []),
            ...status.intermediates.map((ca) => ['Intermediate', describeCertificate(ca, now)]),
            ...status.roots.map((ca) => ['Root', describeCertificate(ca, now)]),
            ...status.issuers.map(({ host, signsUntil }) => [
              'Issuer',
              `${host} can sign unaided until ${when(signsUntil, now)}`,
            ]),
            ['Leaves', status.horizon ? `none is valid after ${status.horizon}` : 'none has been issued'],
            ...problems.map((problem) => ['Problem', problem]),
          ]),
        );
      }),
    );
}

/** The CA certificates of the generation that signs. No key store is opened for this. */
async function chainOf(core: Core, { current }: AuthorityRecord): Promise<readonly Certificate[]> {
  if (current.held) return readCertificates(current.held.chain);
  for (const source of sourcesOf(core)) {
    const snapshot = await source.snapshot?.();
    if (snapshot && shareAnchor(snapshot.generation, current))
      return snapshot.issuer.path.slice(snapshot.issuer.delegated ? 1 : 0);
  }
  throw new Error('neither authority nor authority.next provides the CA that the store says to sign with');
}
