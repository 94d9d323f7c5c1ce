"use strict";
const STEP = 200;
const FEW = 12;
const collator = new Intl.Collator("en", { numeric: true });
let trees; // unpacked when the first row is opened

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
  const bar = make("div", { className: role });
  Object.assign(bar.style, { left: `${left}%`, width: `${right - left}%` });
  return make("div", { className: "track", title, role: "img", ariaLabel: title }, bar);
}

function agentRow(agents, index, timed) {
  const depth = agents.depth[index];
  const [name] = cellAt(agents.label, index);
  const [remarks] = cellAt(agents.remarks, index);
  const label = make("span", { className: depth ? "agent child" : "agent", title: agents.id[index] }, name);
  label.style.marginLeft = `${Math.min(Math.max(depth - 1, 0), 8) * 1.1}em`;
  const row = make("tr", {}, make("td", {}, label, remarks && make("span", { className: "remark" }, remarks)));
  Object.values(agents.columns).forEach((column, place) => {
    row.append(make("td", { className: place > 1 ? "n" : "" }, figure(cellAt(column, index))));
  });
  if (timed) row.append(make("td", {}, activity(agents, index)));
  return row;
}

function agentTable(agents, indices) {
  const timed = indices.some((index) => agents.left[index] !== null);
  const titles = ["Agent", ...Object.keys(agents.columns)];
  const headings = titles.map((text, place) => make("th", { className: place > 2 ? "n" : "" }, text));
  if (timed) headings.push(make("th", {}, "Active"));
  const body = make("tbody", {}, ...indices.map((index) => agentRow(agents, index, timed)));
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
  const panel = make("div", { className: "run" }, make("h3", {}, runs.id[index]), facts);
  if (agentsInRun[index]) panel.append(agentTable(agents, members(agentsInRun, index)));
  panel.append(...(runs.notes[index] ?? []).map((note) => make("p", {}, note)));
  return panel;
}

function makeOpenable(row) {
  const first = row.element.cells[0];
  const button = make("button", { type: "button", ariaExpanded: "false" }, ...first.childNodes);
  first.append(button);
  row.element.className = "opens";
  row.element.addEventListener("click", async () => {
    const data = await (trees ??= unpack(document.getElementById("runs").textContent));
    if (row.panel) {
      row.panel.remove();
      row.panel = null;
    } else {
      const panels = members(data.runsInRow, row.index).map((run) => runPanel(data, run));
      row.panel = make("tr", { className: "runs" }, make("td", { colSpan: row.cells.length }, ...panels));
      row.element.after(row.panel);
    }
    button.ariaExpanded = String(Boolean(row.panel));
  });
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

async function enliven(box) {
  const { columns, classes, links } = await unpack(box.dataset.rows);
  const all = links.map((link, index) => ({ index, link, cells: columns.map((column) => column[index]) }));
  const table = box.querySelector("table");
  const body = table.tBodies[0];
  const opens = box.dataset.name === "by_instance";
  const usesCards = !opens && (classes.includes("long") || (classes.length > 4 && all.length <= FEW));
  const first = body.rows.length;
  let [rows, limit] = [all, first];

  const search = make("input", { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" });
  const more = make("button", { type: "button", className: "more" }, "Show more");
  const count = make("span", { ariaLive: "polite" });
  if (all.length > first || (opens && all.length > FEW)) {
    box.prepend(search);
    box.append(make("p", { className: "count" }, more, count));
  }

  function build(row) {
    const contents = row.cells.map(figure);
    if (row.link) contents[0] = make("a", { href: row.link }, contents[0]);
    row.element = make("tr", {}, ...contents.map((content, column) => make("td", { className: classes[column] }, content)));
    if (opens) makeOpenable(row);
    if (usesCards) asCards(box, [row.element]);
  }

  function show() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const text = (row) => (row.text ??= row.cells.map(([text]) => text).join(" ").toLowerCase());
    const matches = rows.filter((row) => words.every((word) => text(row).includes(word)));
    const shown = matches.slice(0, limit);
    shown.filter((row) => !row.element).forEach(build);
    body.replaceChildren(...shown.flatMap((row) => (row.panel ? [row.element, row.panel] : [row.element])));
    more.hidden = shown.length === matches.length;
    count.textContent = `${shown.length.toLocaleString("en")} of ${matches.length.toLocaleString("en")} ${words.length ? "matching " : ""}rows`;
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

document.body.ariaBusy = "true";
Promise.all(Array.from(document.querySelectorAll(".table"), enliven)).then(() => (document.body.ariaBusy = "false"));
