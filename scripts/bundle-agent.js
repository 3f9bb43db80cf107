// Makes dist/castellan-agent.mjs: the agent and the packages that it uses, in one file that needs only Node.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

const OUTPUT = 'dist/castellan-agent.mjs';
const MAX_BYTES = 5_000_000;

const manifestOf = (directory) => JSON.parse(readFileSync(join(directory, 'package.json'), 'utf8'));

const standalone = {
  name: 'standalone',
  setup({ onLoad, onResolve }) {
    onLoad({ filter: /src[\\/]runtime[\\/]package\.ts$/ }, () => ({
      contents: `export const VERSION = ${JSON.stringify(manifestOf('.').version)};`,
    }));
    // zod's `z` is a namespace object, which keeps every locale. Imported as a namespace, only what is used stays.
    onLoad({ filter: /\.ts$/ }, ({ path }) => ({
      contents: readFileSync(path, 'utf8').replace("import { z } from 'zod'", "import * as z from 'zod'"),
      loader: 'ts',
    }));
    onResolve({ filter: /^(better-sqlite3|pkcs11js)$/ }, ({ path }) => ({
      errors: [{ text: `${path} is a native module, which the agent must not import` }],
    }));
  },
};

function noticeOf(directory) {
  const { name, version, license } = manifestOf(directory);
  const files = readdirSync(directory).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  const texts = files.map((file) => readFileSync(join(directory, file), 'utf8').trim());
  return { title: `${name} ${version} (${license})`, text: texts.join('\n\n') };
}

/** A comment with the licence of each package. A text that several share stands once. */
function notices(inputs) {
  const packages = inputs.flatMap((path) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
  const titles = new Map();
  for (const { title, text } of ['.', ...new Set(packages)].map(noticeOf))
    titles.set(text, [...(titles.get(text) ?? []), title]);
  const sections = [...titles].map(([text, names]) => `${names.join('\n')}\n\n${text}`.trim());
  return `Licences of the packages in this file\n\n${sections.join('\n\n----\n\n')}`
    .replace(/^/gm, '// ')
    .replaceAll('©', '(c)')
    .replace(/[^\n -~]/g, ' ');
}

const { outputFiles, metafile } = await build({
  entryPoints: ['src/cli/agent-main.ts'],
  outfile: OUTPUT,
  bundle: true,
  platform: 'node',
  format: 'esm',
  target: 'node20.19',
  minify: true,
  legalComments: 'eof',
  // The CommonJS packages require Node's own modules.
  banner: { js: "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);" },
  plugins: [standalone],
  metafile: true,
  write: false,
});

// V8 keeps the source in memory, at two bytes a character if any one is outside Latin-1.
const bundle = `${outputFiles[0].text}\n${notices(Object.keys(metafile.outputs[OUTPUT].inputs))}\n`;
if (Buffer.byteLength(bundle) >= MAX_BYTES) throw new Error(`${OUTPUT} must stay under ${MAX_BYTES} bytes`);
writeFileSync(OUTPUT, bundle, { mode: 0o755 });
