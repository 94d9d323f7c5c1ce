"use strict";
const STEP = 200;
const FEW = 12;
const collator = new Intl.Collator("en", { numeric: true });
let trees; // parsed when the first row is opened

// Strings become text nodes, so no name is ever read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function figure(cell) {
  return typeof cell === "string" ? cell : make("span", { className: cell[1] }, cell[0]);
}

// On a phone these rows become cards, whose cells carry their own headings.
function asCards(box, rows) {
  const headings = box.querySelector("thead tr").cells;
  for (const row of rows) for (const cell of row.cells) cell.dataset.heading = headings[cell.cellIndex].textContent;
  box.classList.add("cards");
}

function agentRow([depth, id, name, remarks, cells, span], timed) {
  const label = make("span", { className: depth ? "agent child" : "agent", title: id }, name);
  label.style.marginLeft = `${Math.min(Math.max(depth - 1, 0), 8) * 1.1}em`;
  const row = make("tr", {}, make("td", {}, label, ...remarks.map((text) => make("span", { className: "remark" }, text))));
  row.append(...cells.map((cell, index) => make("td", { className: index > 1 ? "n" : "" }, figure(cell))));
  if (span) {
    const bar = make("div", { className: cells[0][0] });
    Object.assign(bar.style, { left: `${span[0]}%`, width: `${span[1] - span[0]}%` });
    row.append(make("td", {}, make("div", { className: "track", title: span[2], role: "img", ariaLabel: span[2] }, bar)));
  } else if (timed) {
    row.append(make("td", {}, figure(["unknown", "unknown"])));
  }
  return row;
}

function runPanel(run) {
  const facts = run.facts.map(([label, cell]) => make("div", {}, make("dt", {}, label), make("dd", {}, figure(cell))));
  const panel = make("div", { className: "run" }, make("h3", {}, run.id), make("dl", {}, ...facts));
  if (run.agents.length) {
    const timed = run.agents.some((agent) => agent[5]);
    const headings = trees.headers.map((text, index) => make("th", { className: index > 2 ? "n" : "" }, text));
    if (timed) headings.push(make("th", {}, "Active"));
    const body = make("tbody", {}, ...run.agents.map((agent) => agentRow(agent, timed)));
    const table = make("table", {}, make("thead", {}, make("tr", {}, ...headings)), body);
    panel.append(make("div", { className: "scroll" }, table));
    if (run.agents.length <= FEW) asCards(panel.lastChild, body.rows);
  }
  panel.append(...run.notes.map((note) => make("p", {}, note)));
  return panel;
}

function makeOpenable(row) {
  const first = row.element.cells[0];
  const button = make("button", { type: "button", ariaExpanded: "false" }, ...first.childNodes);
  first.append(button);
  row.element.className = "opens";
  row.element.addEventListener("click", () => {
    if (row.panel) {
      row.panel.remove();
      row.panel = null;
    } else {
      trees ??= JSON.parse(document.getElementById("runs").textContent);
      const cell = make("td", { colSpan: row.element.cells.length }, ...trees.rows[row.index].map(runPanel));
      row.panel = make("tr", { className: "runs" }, cell);
      row.element.after(row.panel);
    }
    button.ariaExpanded = String(Boolean(row.panel));
  });
}

// An unknown figure is not a small one: it goes last in either direction.
function sorted(rows, column, direction) {
  const hasValues = rows.some((row) => row.element.cells[column].dataset.v !== undefined);
  const keyed = rows.map((row) => {
    const cell = row.element.cells[column];
    const absent = hasValues ? cell.dataset.v === undefined : cell.querySelector(".unknown") !== null;
    return { row, absent, key: hasValues ? Number(cell.dataset.v ?? 0) : cell.textContent };
  });
  const order = hasValues ? (a, b) => a - b : collator.compare;
  return keyed.sort((a, b) => a.absent - b.absent || direction * order(a.key, b.key)).map((entry) => entry.row);
}

function enliven(box) {
  const table = box.querySelector("table");
  const body = table.tBodies[0];
  const waiting = box.querySelector("template")?.content.children ?? [];
  const all = [...body.rows, ...waiting].map((element, index) => ({ element, index }));
  const opens = box.dataset.name === "by_instance";
  const first = body.rows.length;
  let [rows, limit] = [all, first];

  const search = make("input", { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" });
  const more = make("button", { type: "button", className: "more" }, "Show more");
  const count = make("span", { ariaLive: "polite" });
  if (waiting.length || (opens && all.length > FEW)) {
    box.prepend(search);
    box.append(make("p", { className: "count" }, more, count));
  }

  function show() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const text = (row) => (row.text ??= Array.from(row.element.cells, (cell) => cell.textContent).join(" ").toLowerCase());
    const matches = rows.filter((row) => words.every((word) => text(row).includes(word)));
    const shown = matches.slice(0, limit);
    if (opens) shown.filter((row) => !row.element.className).forEach(makeOpenable);
    body.replaceChildren(...shown.flatMap((row) => (row.panel ? [row.element, row.panel] : [row.element])));
    more.hidden = shown.length === matches.length;
    count.textContent = `${shown.length.toLocaleString("en")} of ${matches.length.toLocaleString("en")} ${words.length ? "matching " : ""}rows`;
  }
  search.addEventListener("input", () => ((limit = first), show()));
  more.addEventListener("click", () => ((limit += STEP), show()));

  const isWide = table.tHead.rows[0].cells.length > 4;
  if (!opens && (body.querySelector(".long") || (isWide && all.length <= FEW))) asCards(box, all.map((row) => row.element));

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

document.querySelectorAll(".table").forEach(enliven);
