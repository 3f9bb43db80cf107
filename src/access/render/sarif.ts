import type { Finding } from '../check.js';
import { CHECKS } from '../checks/registry.js';
import { flagsOf } from './flags.js';

const LEVELS = { error: 'error', warning: 'warning', info: 'note' } as const;

/** Findings as a SARIF 2.1.0 log, which code hosts show on the lines of a pull request. */
export function sarifOf(findings: readonly Finding[], version?: string): object {
  const rules = CHECKS.map(({ code, title }) => ({ id: code, shortDescription: { text: title } }));
  const results = findings.map(({ code, severity, resource, message, remedy, file, line, call }) => ({
    ruleId: code,
    ruleIndex: rules.findIndex(({ id }) => id === code),
    level: LEVELS[severity],
    message: { text: plainText(`${message}. ${remedy}${call ? ` See: ${flagsOf(call)}` : ''}`) },
    locations: [
      {
        // An object from a cluster is in no file.
        ...(line !== undefined && {
          physicalLocation: { artifactLocation: { uri: uriOf(file) }, region: { startLine: line } },
        }),
        logicalLocations: [{ fullyQualifiedName: resource, kind: 'resource' }],
      },
    ],
  }));
  return {
    $schema: 'https://json.schemastore.org/sarif-2.1.0.json',
    version: '2.1.0',
    runs: [{ tool: { driver: { name: 'castellan access', version, rules } }, results }],
  };
}

/** In a SARIF message, brackets make links (section 3.11.6). */
function plainText(text: string): string {
  return text.replace(/\[([^[\]]*)\](?=\()/g, '\\[$1\\]');
}

function uriOf(file: string): string {
  const path = file.replace(/^\.\//, '').split(/[\\/]/).map(encodeURIComponent).join('/');
  return path.startsWith('/') ? `file://${path}` : path;
}
