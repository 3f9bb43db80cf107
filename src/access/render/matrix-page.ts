import { createHash } from 'node:crypto';
import type { Matrix } from '../matrix.js';
import { SCRIPT } from './matrix-script.js';

const STYLE = `
:root { font: 13px/1.4 system-ui, sans-serif; color: #1c2430; background: #fff; --cell: 22px;
  --mtls: #1f6fb5; --partly: #9cc7ec; --plain: #e66a1f; --plain-partly: #f7c59b; --unknown: #8e5bb5; --deny: #eceef1; --fails: #c5cad1; }
body { margin: 0; height: 100vh; display: grid; grid-template: auto minmax(0, 1fr) / minmax(0, 1fr) 300px; }
header { grid-column: 1 / -1; padding: 12px 20px; border-bottom: 1px solid var(--fails); }
h1 { font-size: 18px; margin: 0; } h2 { font-size: 14px; margin: 0 0 8px; } p { margin: 4px 0; }
ul { display: flex; flex-wrap: wrap; gap: 4px 16px; list-style: none; margin: 8px 0; padding: 0; }
li span { display: inline-block; width: 18px; height: 18px; margin-right: 5px; text-align: center; vertical-align: middle; }
label { margin-right: 16px; } input { font: inherit; }
main { overflow: auto; } aside { padding: 12px 16px; overflow: auto; overflow-wrap: anywhere; border-left: 1px solid var(--fails); }
table { border-spacing: 1px; margin: 0 20px 20px 0; }
th { position: sticky; background: #fff; font-weight: normal; white-space: nowrap; padding: 0; }
thead th { top: 0; vertical-align: bottom; z-index: 1; } thead th:first-child { left: 0; z-index: 2; text-align: right; padding: 4px 8px; color: #5b6675; }
thead th > * { writing-mode: vertical-rl; rotate: 180deg; max-height: 230px; padding: 4px 0; margin: 0 auto; }
tbody th { left: 0; text-align: right; } tbody th > * { max-width: 280px; padding: 0 8px 0 20px; margin-left: auto; }
th > * { display: block; overflow: hidden; text-overflow: ellipsis; }
button { all: unset; cursor: pointer; } th button { display: block; font-weight: 600; } button:focus-visible, td:focus-visible { outline: 2px solid #000; }
td { min-width: var(--cell); width: var(--cell); height: var(--cell); padding: 0; text-align: center; cursor: pointer; }
td:hover { outline: 2px solid #000; } tr:hover th { background: var(--deny); }
.mtls { background: var(--mtls); color: #fff; } .partly { background: var(--partly); } .plain { background: var(--plain); color: #fff; }
.plain-partly { background: var(--plain-partly); } .unknown { background: var(--unknown); color: #fff; }
.deny { background: var(--deny); } .fails { background: var(--fails); color: #5b6675; }
`;

const hashOf = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

/** One page that needs nothing else. Names reach it only as JSON, and its script writes them only as text. */
export function matrixPage(matrix: Matrix): string {
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src ${hashOf(STYLE)}; script-src ${hashOf(SCRIPT)}">
<title>Who can reach what</title>
<style>${STYLE}</style>
<header>
<h1>Who can reach what</h1>
<p id="size"></p>
<ul id="legend"></ul>
<label>Callers <input id="from" type="search" placeholder="filter by name"></label>
<label>Targets <input id="to" type="search" placeholder="filter by name"></label>
</header>
<main><noscript>This page draws its picture with a script.</noscript></main>
<aside id="detail" aria-live="polite">Choose a namespace to open it, or a cell to see what is in it.</aside>
<script id="matrix" type="application/json">${JSON.stringify(matrix).replaceAll('<', '\\u003c')}</script>
<script>${SCRIPT}</script>
</html>
`;
}
