import type { Page, Routes } from '../server/http.js';
import type { Services } from './services.js';
import { startStatusPage } from './status-page.js';

interface Sources {
  /** Why this process cannot serve now, if that is so. */
  notReadyReason(): string | undefined;
  readonly crls: { readonly pages: Routes };
  readonly jwt: { readonly pages: Routes };
}

const pem = (body: string): Page => ({ type: 'application/x-pem-file', body });

/** Everything on the HTTP listener. */
export async function pagesOf(services: Services, { notReadyReason, crls, jwt }: Sources): Promise<Routes> {
  const { authority, metrics } = services;
  const status = await startStatusPage(services, notReadyReason);
  return {
    '/': status,
    '/status': status,
    '/healthz': () => ({ body: 'ok\n' }),
    '/readyz'() {
      const reason = notReadyReason();
      return reason ? { status: 503, body: `${reason}\n` } : { body: 'ok\n' };
    },
    '/metrics': async () => ({ type: metrics.registry.contentType, body: await metrics.registry.metrics() }),
    '/bundle.pem': () => pem(authority.view().trust.rootsPem),
    ...crls.pages,
    ...jwt.pages,
  };
}
