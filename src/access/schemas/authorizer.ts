import { z } from 'zod';
import { isHeaderName } from './authentication.js';
import { ignored, looseText, portNumber } from './common.js';

// An extension provider's `envoyExtAuthzGrpc` and `envoyExtAuthzHttp`. Only the compiler needs them whole.

const headerName = z.string().refine(isHeaderName, 'must be a header name');
const headerGlobs = z.array(headerName).default([]);
const oneLine = looseText.refine((text) => !/[\0\r\n]/.test(text), 'must be one line');

export const grpcAuthorizer = z.strictObject({
  service: z.string(),
  port: z.coerce.number().pipe(portNumber),
  timeout: z
    .string()
    .regex(/^\d{1,6}(\.\d{1,3})?(ms|s|m)$/, 'must be a duration, such as 2s')
    .default('600s'),
  failOpen: z.boolean().default(false),
  statusOnError: looseText.pipe(z.string().regex(/^(40[0-9]|429|50[0-5])$/, 'must be an error status')).optional(),
  includeRequestBodyInCheck: z
    .strictObject({
      maxRequestBytes: z.int().min(1),
      allowPartialMessage: z.boolean().optional(),
      packAsBytes: z.boolean().optional(),
    })
    .optional(),
  ...ignored('clearRouteCache'),
});

export const httpAuthorizer = grpcAuthorizer.extend({
  pathPrefix: z
    .string()
    .regex(/^\/[!-~]*$/, 'must be a path')
    .optional(),
  includeRequestHeadersInCheck: headerGlobs,
  includeHeadersInCheck: headerGlobs,
  includeAdditionalHeadersInCheck: z.record(headerName, oneLine).default({}),
  headersToUpstreamOnAllow: headerGlobs,
  headersToDownstreamOnDeny: headerGlobs,
  headersToDownstreamOnAllow: headerGlobs,
});

export type GrpcAuthorizer = z.output<typeof grpcAuthorizer>;
export type HttpAuthorizer = z.output<typeof httpAuthorizer>;
