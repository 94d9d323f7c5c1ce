"use strict";
const STEP = 200;
const FEW = 12;
const collator = new Intl.Collator("en", { numeric: true });
let trees; // unpacked when the first row is opened
let printing = false;
let reveal; // shows and opens a row of the instances
const redraws = []; // one for each table

// Data travels as compressed JSON, in columns. A cell is [text, state, value].
function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

// Strings become text nodes, so no name is ever read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function figure([text, state]) {
  return state === "text" || state === "figure" ? text : make("span", { className: state }, text);
}

// On a phone these rows become cards, whose cells carry their own headings.
function asCards(box, rows) {
  const headings = box.querySelector("thead tr").cells;
  for (const row of rows) for (const cell of row.cells) cell.dataset.heading = headings[cell.cellIndex].textContent;
  box.classList.add("cards");
}

// From a `Worded` column of trees.py.
function cellAt({ cells, at, counts }, index) {
  return at[index] === null ? [counts[index].toLocaleString("en"), "figure"] : cells[at[index]];
}

// The positions of one group's members, where groups of these sizes follow one another.
function members(sizes, group) {
  const start = sizes.slice(0, group).reduce((sum, size) => sum + size, 0);
  return Array.from({ length: sizes[group] }, (_, offset) => start + offset);
}

function activity(agents, index) {
  const [left, right] = [agents.left[index], agents.right[index]];
  if (left === null) return figure(["unknown", "unknown"]);
  const [role] = cellAt(agents.columns.Role, index);
  const [title] = cellAt(agents.active, index);
  const span = make("div", { className: role });
  Object.assign(span.style, { left: `${left}%`, width: `${right - left}%` });
  return make("div", { className: "track", title, role: "img", ariaLabel: title }, span);
}

function agentRow(agents, index, columns, timed) {
  const depth = agents.depth[index];
  const [name] = cellAt(agents.label, index);
  const [remarks] = cellAt(agents.remarks, index);
  const label = make("span", { className: depth ? "agent child" : "agent", title: agents.id[index] }, name);
  label.style.marginLeft = `${Math.min(Math.max(depth - 1, 0), 8) * 1.1}em`;
  const row = make("tr", {}, make("td", {}, label, remarks && make("span", { className: "remark" }, remarks)));
  for (const { column, className } of columns) row.append(make("td", { className }, figure(cellAt(column, index))));
  if (timed) row.append(make("td", {}, activity(agents, index)));
  return row;
}

function agentTable(agents, indices) {
  const timed = indices.some((index) => agents.left[index] !== null);
  const columns = Object.entries(agents.columns)
    .map(([title, column], place) => ({ title, column, className: place > 1 ? "n" : "" }))
    .filter(({ column }) => indices.some((index) => cellAt(column, index)[1] !== "unknown"));
  const headings = [make("th", {}, "Agent"), ...columns.map(({ title, className }) => make("th", { className }, title))];
  if (timed) headings.push(make("th", {}, "Active"));
  const body = make("tbody", {}, ...indices.map((index) => agentRow(agents, index, columns, timed)));
  const table = make("table", {}, make("thead", {}, make("tr", {}, ...headings)), body);
  const box = make("div", { className: "scroll" }, table);
  if (indices.length <= FEW) asCards(box, body.rows);
  return box;
}

function runPanel({ runs, agents, agentsInRun }, index) {
  const facts = make("dl", {});
  for (const [label, column] of Object.entries(runs.facts)) {
    const cell = cellAt(column, index);
    if (cell[0]) facts.append(make("div", {}, make("dt", {}, label), make("dd", {}, figure(cell))));
  }
  const panel = make("div", { className: "run", tabIndex: -1 }, make("h3", {}, runs.id[index]), facts);
  panel.append(...(runs.notes[index] ?? []).map((note) => make("p", {}, note)));
  if (agentsInRun[index]) panel.append(agentTable(agents, members(agentsInRun, index)));
  return panel;
}

const loadTrees = () => (trees ??= unpack(document.getElementById("runs").textContent));

function toggle(row, data) {
  if (row.panel) {
    row.panel.remove();
    row.panel = null;
  } else {
    const panels = members(data.runsInRow, row.index).map((run) => runPanel(data, run));
    row.panel = make("tr", { className: "runs" }, make("td", { colSpan: row.cells.length }, ...panels));
    row.element.after(row.panel);
  }
  row.element.querySelector("button").ariaExpanded = String(Boolean(row.panel));
}

function makeOpenable(row) {
  const first = row.element.cells[0];
  first.append(make("button", { type: "button", ariaExpanded: "false" }, ...first.childNodes));
  row.element.className = "opens";
  row.element.addEventListener("click", async () => toggle(row, await loadTrees()));
}

// `#run=ID` opens that run's tree, and the name of a folded section unfolds it.
async function follow(hash) {
  const id = new URLSearchParams(hash.slice(1)).get("run");
  const section = document.getElementById(hash.slice(1));
  if (section?.tagName === "DETAILS") section.open = true;
  if (id === null || !reveal) return;
  const data = await loadTrees();
  let position = data.runs.id.indexOf(id);
  if (position < 0) return;
  const row = data.runsInRow.findIndex((size) => (position -= size) < 0);
  const panel = reveal(row, data).cells[0].children[position + data.runsInRow[row]];
  panel.focus({ preventScroll: true });
  panel.scrollIntoView({ block: "start" });
}

// Paper gets every row and every folded section.
function setPrinting(now) {
  if (now === printing) return;
  printing = now;
  for (const details of document.querySelectorAll("details")) {
    if (now) details.wasOpen = details.open;
    details.open = now || details.wasOpen;
  }
  redraws.forEach((redraw) => redraw());
}

// An unknown figure is not a small one: it goes last in either direction.
function sorted(rows, column, direction) {
  const hasValues = rows.some((row) => row.cells[column][2] !== null);
  const keyed = rows.map((row) => {
    const [text, state, value] = row.cells[column];
    return { row, absent: hasValues ? value === null : state === "unknown", key: hasValues ? value : text };
  });
  const order = hasValues ? (a, b) => a - b : collator.compare;
  return keyed.sort((a, b) => a.absent - b.absent || direction * order(a.key, b.key)).map((entry) => entry.row);
}

// A filter matches from the start of a word, so that "resolved" does not find "unresolved".
function wordStart(word) {
  const start = /^\p{Script=Latin}/u.test(word) ? "(?<!\\p{Script=Latin})" : "";
  return new RegExp(start + word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu");
}

async function enliven(box) {
  const { columns, classes, links } = await unpack(box.dataset.rows);
  const all = links.map((link, index) => ({ index, link, cells: columns.map((column) => column[index]) }));
  const table = box.querySelector("table");
  const body = table.tBodies[0];
  const opens = box.dataset.name === "by_instance";
  const usesCards = !opens && classes.slice(1).includes("long");
  const names = columns[0].map(([text]) => text);
  const wraps = names.some((name) => name.length > 16);
  // Where it takes two columns to name a row, a phone shows both in the first.
  const paired = !usesCards && new Set(names).size < names.length && columns[1]?.every(([, state]) => state === "text");
  box.classList.toggle("paired", Boolean(paired));
  const first = body.rows.length;
  let [rows, limit] = [all, first];

  const search = make("input", { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" });
  const more = make("button", { type: "button", className: "more" }, "Show more");
  const count = make("span", { ariaLive: "polite" });
  if (all.length > first || (opens && all.length > FEW)) {
    box.querySelector(".scroll").before(search);
    box.append(make("p", { className: "count" }, more, count));
  }

  function build(row) {
    const contents = row.cells.map(figure);
    if (row.link) contents[0] = make("a", { href: row.link }, contents[0]);
    row.element = make("tr", {}, ...contents.map((content, column) => make("td", { className: classes[column] }, content)));
    row.element.cells[0].classList.toggle("wraps", wraps || Boolean(paired));
    if (paired) row.element.cells[0].dataset.second = row.cells[1][0];
    if (opens) makeOpenable(row);
    if (usesCards) asCards(box, [row.element]);
  }

  function show() {
    const words = search.value.split(/\s+/).filter(Boolean).map(wordStart);
    const text = (row) => (row.text ??= row.cells.map(([text]) => text).join(" "));
    const matches = rows.filter((row) => words.every((word) => word.test(text(row))));
    const shown = matches.filter((row, place) => printing || place < limit || row.revealed);
    shown.filter((row) => !row.element).forEach(build);
    body.replaceChildren(...shown.flatMap((row) => (row.panel ? [row.element, row.panel] : [row.element])));
    more.hidden = shown.length === matches.length;
    count.textContent = `${shown.length.toLocaleString("en")} of ${matches.length.toLocaleString("en")} ${words.length ? "matching " : ""}rows`;
  }
  redraws.push(show);
  if (opens) {
    reveal = (index, data) => {
      const row = all[index];
      [row.revealed, search.value] = [true, ""];
      show();
      if (!row.panel) toggle(row, data);
      return row.panel;
    };
  }
  search.addEventListener("input", () => {
    limit = first;
    show();
  });
  more.addEventListener("click", () => {
    limit += STEP;
    show();
  });

  const headings = all.length > 1 ? [...table.tHead.rows[0].cells] : [];
  headings.forEach((heading, column) => {
    heading.append(make("button", { type: "button" }, ...heading.childNodes));
    heading.addEventListener("click", () => {
      const descending = heading.ariaSort === "ascending";
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.ariaSort = descending ? "descending" : "ascending";
      rows = sorted(all, column, descending ? -1 : 1);
      show();
    });
  });
  show();
}

const bar = document.querySelector("nav");
new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("print").addEventListener("change", ({ matches }) => setPrinting(matches));
addEventListener("hashchange", () => follow(location.hash));
addEventListener("click", ({ target }) => target.hash && target.hash === location.hash && follow(target.hash));

document.body.ariaBusy = "true";
Promise.all(Array.from(document.querySelectorAll(".table"), enliven))
  .then(() => follow(location.hash))
  .then(() => (document.body.ariaBusy = "false"));
