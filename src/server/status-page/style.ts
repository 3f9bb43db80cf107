export const STYLE = `
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1a2230; --soft: #566173; --line: #dde1e8;
  --good: #16794c; --bad: #b3261e; --root: #2f5fd0; --turn: #7a4fc9; --wait: #9a6200 }
@media (prefers-color-scheme: dark) { :root { --page: #11151c; --card: #1a202b; --ink: #e6eaf1; --soft: #9ba6b8;
  --line: #2d3645; --good: #4cc38a; --bad: #ff8a80; --root: #7ea2f7; --turn: #b99af5; --wait: #e5b04d } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 24px 16px; max-width: 1040px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums }
header { display: flex; flex-wrap: wrap; gap: 4px 16px; align-items: baseline; margin-bottom: 16px }
h1 { margin: 0; font-size: 24px }
h2 { margin: 0 0 10px; font-size: 16px }
section, .tile { background: var(--card); border: 1px solid var(--line); border-radius: 8px; padding: 14px 16px }
section { margin-top: 12px; overflow-x: auto }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(170px, 1fr)); gap: 12px; margin: 0 }
dd { margin: 0; font-size: 22px; font-weight: 600 }
dt, th, small, footer, .soft { color: var(--soft) }
dd small { display: block; font-size: 13px; font-weight: 400 }
.good { color: var(--good) } .bad { color: var(--bad) } .wait { color: var(--wait) } .turn { color: var(--turn) }
table { width: 100%; border-collapse: collapse }
th, td { padding: 6px 12px 6px 0; text-align: left; font-weight: 400; border-top: 1px solid var(--line) }
thead th { border: 0; font-size: 13px }
td.subject { overflow-wrap: anywhere; min-width: 200px } td { white-space: nowrap } td.subject { white-space: normal }
svg { display: block; width: 100% }
svg text { fill: var(--soft); font-size: 12px }
.lanes { display: grid; grid-template-columns: max-content minmax(200px, 1fr); gap: 6px 12px; align-items: center; font-size: 13px }
.root, .intermediate, .issuer { fill: var(--root) } .idle { opacity: .35 }
.stable, .issued { fill: var(--good) } .publishing { fill: var(--wait) } .retiring { fill: var(--turn) }
.refused { fill: var(--bad) } .now { stroke: var(--ink); stroke-width: 1.5 }
p { margin: 10px 0 0; font-size: 13px }
footer { margin-top: 14px; font-size: 13px } a { color: inherit }
`;
