import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { configJsonSchema } from '../src/config/schema.js';

const INDEX = 'docs/README.md';
const PAGES = [...readdirSync('.'), ...readdirSync('docs', { recursive: true }).map((name) => `docs/${name}`)].filter(
  (path) => path.endsWith('.md'),
);

const prose = (page) => readFileSync(page, 'utf8').replace(/^ *```.*?^ *```/gms, '');

/** The anchors that GitHub gives a page's headings. */
const anchorsOf = (page) =>
  [...prose(page).matchAll(/^#+ (.+)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

const linksOf = (page) =>
  [...prose(page).matchAll(/\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)/g)].map(([text, path, anchor]) => ({
    text: `${page}: ${text.slice(2, -1)}`,
    target: path ? join(dirname(page), path) : page,
    anchor,
  }));

test('every relative link leads to a file, and every anchor to a heading', () => {
  const links = PAGES.flatMap(linksOf);
  expect(links.length).toBeGreaterThan(50);
  const broken = links.filter(
    ({ target, anchor }) => !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor)),
  );
  expect(broken.map(({ text }) => text)).toEqual([]);
});

test('the npm package has every file that its pages link to', () => {
  const packed = ['README.md', 'LICENSE', ...JSON.parse(readFileSync('package.json', 'utf8')).files];
  const isPacked = (path) => packed.includes(path.split('/')[0]);
  const links = PAGES.filter(isPacked).flatMap(linksOf);
  expect(links.filter(({ target }) => !isPacked(target)).map(({ text }) => text)).toEqual([]);
});

test('the index lists every page', () => {
  const listed = [INDEX, ...linksOf(INDEX).map(({ target }) => target)];
  expect(PAGES.filter((page) => page.startsWith('docs/') && !listed.includes(page))).toEqual([]);
});

test('every path in the repository that a page names exists', () => {
  const paths = PAGES.flatMap((page) =>
    [...prose(page).matchAll(/`((?:src|test|keystores|deploy|bench|examples|proto|docs)\/[\w./-]*)`/g)]
      .map(([, path]) => ({ page, path }))
      .filter(({ path }) => !/\bNAME\b/.test(path)),
  );
  expect(paths.length).toBeGreaterThan(30);
  expect(paths.filter(({ path }) => !existsSync(path))).toEqual([]);
});

/** The name of every setting in a JSON Schema, at any depth. */
const namesIn = (schema) =>
  typeof schema === 'object' && schema !== null
    ? [...Object.keys(schema.properties ?? {}), ...Object.values(schema).flatMap(namesIn)]
    : [];

test('every setting is named in code on some page', () => {
  const code = PAGES.flatMap((page) => readFileSync(page, 'utf8').match(/```.*?```|`[^`]+`/gs) ?? []);
  const documented = new Set(code.join(' ').split(/\W+/));
  const settings = [...new Set(namesIn(configJsonSchema()))];
  expect(settings).toContain('maxTtl');
  expect(settings.filter((name) => !documented.has(name))).toEqual([]);
});
