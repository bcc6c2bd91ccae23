// The row browser's page. Every text enters the document as a text node, so none is ever read as markup.

const SIGNS = { correct: "✓", wrong: "✗", scored: "◐", "no answer": "∅", "cut off": "…", "did not fit": "!", error: "!" };
const LONG = 10; // the least width of the question, in em
const GIVE_WAY = ["thought tokens", "id", "task", "dataset", "tokens", "probability", "answer"];
const MOST_MARKS = 2000; // matches that are highlighted in one text
const KEYS = "↑ ↓ move · Enter opens · ← → page · [ ] sample · Space ticks · / searches";

function h(tag, properties, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(3).filter((child) => child || child === 0));
  return node;
}

const count = (number) => number.toLocaleString("en");
const sign = (verdict) => h("span", { class: "eb-sign", "data-verdict": verdict, title: verdict }, SIGNS[verdict]);

function marked(text, search) {
  if (!search) return [text];
  const pattern = new RegExp(search.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"), "giu");
  const parts = [];
  let end = 0;
  for (const found of text.matchAll(pattern)) {
    parts.push(text.slice(end, found.index), h("mark", { class: "eb-found" }, found[0]));
    end = found.index + found[0].length;
    if (parts.length >= 2 * MOST_MARKS) break;
  }
  return [...parts, text.slice(end)];
}

// An open row

function block({ title, parts }, search) {
  const text = h("pre", { tabindex: 0 },
    parts.map((part, at) => (at % 2 ? h("mark", { class: "eb-evidence" }, marked(part, search)) : marked(part, search))));
  const evidence = text.querySelectorAll(".eb-evidence");
  const length = parts.join("").length;
  const toggle = ({ target }) => (target.textContent = text.classList.toggle("eb-tall") ? "Shrink" : "Expand");
  let [at, fact] = [0, 0];
  const marks = text.querySelectorAll(".eb-found");
  const button = (words, onclick) => h("button", { onclick }, words);
  const heading = h("h4", {}, title, length > 1000 && h("small", {}, `${count(length)} characters`),
    marks.length > 1 && button(`Next match (${count(marks.length)})`, () => reveal(marks[++at % marks.length])),
    evidence.length > 0 && button("Go to the evidence", () => reveal(evidence[fact++ % evidence.length])),
    h("button", { class: "eb-expand", onclick: toggle }, "Expand"));
  return h("section", {}, heading, text);
}

function reveal(mark) {
  if (mark) mark.closest("pre").scrollTop = mark.offsetTop - mark.closest("pre").clientHeight / 3;
}

function pairs(list, search, kind) {
  const pair = ([name, text]) => h("div", { class: "eb-pair" }, h("span", {}, name), h("span", {}, marked(text, search)));
  return list.length > 0 && h("div", { class: kind }, list.map(pair));
}

function openRow({ sides }, search, choose) {
  const present = sides.filter((side) => side.samples.length);
  const shared = (name) => present.every((side) => JSON.stringify(side[name]) === JSON.stringify(present[0][name]));
  const asked = (side) => side.asked.map((one) => block(one, search));
  const metadata = (side) => pairs(side.metadata, search, "eb-facts");
  const column = (side, index) => {
    const name = sides.length > 1 && h("b", {}, side.name);
    if (!side.samples.length) return h("div", {}, h("header", {}, name), h("p", {}, "Not asked in this run."));
    const tabs = side.samples.map(([place, verdict], number) =>
      h("button", { "aria-pressed": `${place === side.place}`, title: `sample ${number + 1}: ${verdict}`,
        onclick: () => choose(index, place) }, sign(verdict), number + 1));
    const options = side.options.map(([text, number, role]) =>
      h("div", { class: role && "eb-chosen" }, h("span", {}, marked(text, search)), h("small", {}, role), number));
    return h("div", {},
      h("header", {}, name, h("span", {}, sign(side.verdict), side.verdict), tabs.length > 1 && h("nav", {}, tabs)),
      !shared("asked") && asked(side),
      side.said.map((one) => block(one, search)),
      options.length > 0 && h("div", { class: "eb-options" }, options),
      pairs(side.grading, search, "eb-grading"),
      !shared("metadata") && metadata(side),
      pairs(side.facts, "", "eb-facts"));
  };
  return h("div", { class: "eb-open" }, shared("asked") && asked(present[0]),
    shared("metadata") && metadata(present[0]), h("div", { class: "eb-sides" }, sides.map(column)));
}

// The table

// The columns that fit in `room` em, each as wide as its cells on this page, within bounds. The question takes what is
// left. Where room is short, those that matter least give way, so that the verdicts stay in view.
function fitted(plan, page, room) {
  const size = (value) => (typeof value === "string" ? value.length : value.text.length + 1.7 * value.marks.length);
  const sized = (column, most) => {
    const heading = Math.max(...column.name.split(" ").map((word) => word.length)) + 1;
    const cells = column.kind === "verdict" ? column.longest : Math.min(column.longest, most);
    return { ...column, em: column.kind === "long" ? LONG : 1 + 0.62 * Math.max(heading, cells) };
  };
  let columns = plan.columns.map((column, place) =>
    sized({ ...column, place, longest: Math.max(0, ...page.lines.map((line) => size(line.cells[place]))) }, 20));
  const over = (spare = 0) => columns.reduce((sum, column) => sum + column.em, 2 + spare) > room;
  if (over(LONG)) columns = columns.map((column) => sized(column, 10));
  if (over()) columns = columns.filter((column) => column.longest || column.kind !== "number");
  for (const name of GIVE_WAY) {
    if (name === "answer" && plan.runs.length === 1) break;
    if (over()) columns = columns.filter((column) => column.name !== name || column.place === page.query.sort);
  }
  const edge = (column, at) => plan.runs.length > 1 && at > 0 && column.side !== columns[at - 1].side;
  return columns.map((column, at) => ({ ...column, look: `eb-${column.kind}${edge(column, at) ? " eb-edge" : ""}` }));
}

function head(names, columns, query, sort) {
  const span = (side) => columns.filter((column) => column.side === side).length;
  const short = names.map((name) => name.split("/").pop());
  const runs = (new Set(short).size === names.length ? short : names).map((name, side) =>
    h("th", { colspan: span(side), class: "eb-edge", title: names[side] }, name));
  const headings = columns.map(({ name, place, look }) => {
    const order = query.sort === place && (query.descending ? "descending" : "ascending");
    return h("th", { class: look, "aria-sort": order },
      h("button", { "data-keep": `sort ${place}`, onclick: () => sort(place), title: `Sort by ${name}` },
        name, { ascending: "↑", descending: "↓" }[order]));
  });
  const top = names.length > 1 && span(0) > 0 && h("tr", {}, h("th", { colspan: span(null) + 1 }), runs);
  return h("thead", {}, top, h("tr", {}, h("th", {}), headings));
}

function cell(value, search) {
  if (typeof value === "string") return h("div", { title: value }, marked(value, search));
  return h("div", {}, value.marks.map(sign), " ", value.text);
}

function render({ model, el }) {
  const plan = model.get("plan");
  const view = Math.random().toString(36); // tells this view's messages from those of another view of the widget
  let query = model.get("query");
  let cursor = 0; // the place on the page of the current line
  let open = false; // whether that line is open
  let row = null; // what the kernel last sent of an open line
  let pane = null; // and how that is drawn
  let room = 70; // the width, in em
  let asked = 0;
  let slow, typing;

  const page = () => model.get("page");
  const current = () => page().lines[cursor];
  const notice = h("span", { class: "eb-notice", role: "status" });

  function waiting(on) {
    clearTimeout(slow);
    notice.textContent = "";
    root.setAttribute("aria-busy", on);
    if (on) slow = setTimeout(() => (notice.textContent = "Waiting for the kernel. If it was restarted, run this cell again."), 2000);
  }

  function ask(change) {
    const next = { ...query, start: 0, ...change };
    if (JSON.stringify(next) === JSON.stringify(query)) return;
    query = next;
    if (!("ticked" in change)) cursor = change.start < page().start && cursor < 0 ? query.size - 1 : 0;
    waiting(true);
    model.set("query", query);
    model.save_changes();
  }

  function send(message) {
    waiting(true);
    model.send({ ...message, view, number: ++asked });
  }

  function turn(step) {
    const start = query.start + step * query.size;
    if (start >= 0 && start < page().found) ask({ start });
  }

  function move(place) {
    if (place >= 0 && place < page().lines.length) {
      cursor = place;
      refresh();
    } else if (place < 0 && query.start > 0) {
      cursor = -1;
      turn(-1);
    } else if (place > 0) turn(1);
  }

  function refresh() {
    if (open && current()) send({ line: current().line });
    draw();
  }

  function tick(line) {
    const ticked = query.ticked.includes(line) ? query.ticked.filter((one) => one !== line) : [...query.ticked, line];
    ask({ ticked, start: query.start });
  }

  function choose(index, place) {
    send({ line: row.line, places: row.sides.map((side, at) => (at === index ? place : side.place ?? null)) });
  }

  function stepSamples(step) {
    if (!open || row?.line !== current()?.line) return;
    const next = ({ samples, place }) => samples.at((samples.findIndex(([one]) => one === place) + step) % samples.length);
    send({ line: row.line, places: row.sides.map((side) => next(side)?.[0] ?? null) });
  }

  function sort(place) {
    if (query.sort !== place) ask({ sort: place, descending: false });
    else ask(query.descending ? { sort: null, descending: false } : { descending: true });
  }

  function menu(name, blank, entries, pick) {
    const options = [["", blank], ...entries].map(([value, text]) => h("option", { value }, text));
    return h("select", { "aria-label": name, onchange: ({ target }) => pick(target.value) }, options);
  }

  const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search", value: query.search,
    oninput: () => {
      clearTimeout(typing);
      typing = setTimeout(() => ask({ search: search.value }), 120);
    } });
  const groups = plan.groups.map(([name, title, values]) =>
    menu(title, `any ${title}`, values.map((value) => [value, `${title}: ${value}`]), (value) => {
      const { [name]: _, ...others } = query.groups;
      ask({ groups: value ? { ...others, [name]: value } : others });
    }));
  const sides = menu("run", "in any run", plan.runs.map((name, side) => [`${side}`, `in ${name}`]),
    (value) => ask({ side: value ? Number(value) : null }));
  const [chips, scores, foot] = ["eb-chips", "eb-scores", "eb-foot"].map((kind) => h("div", { class: kind }));
  const grid = h("div", { class: "eb-grid", tabindex: 0, role: "group", "aria-label": `Rows. ${KEYS}` });
  const root = h("div", { class: "eb-browser", onkeydown: key },
    h("style", {}, `.${plan.copy} { display: none }`),
    h("div", { class: "eb-bar" }, search, groups, plan.runs.length > 1 && sides), chips, scores, grid, foot,
    h("div", { class: "eb-keys" }, KEYS));

  function key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter")) return;
    event.stopPropagation(); // or the notebook would take the key, and x would cut the cell
    const toggle = () => { open = !open; refresh(); };
    const close = () => { open = false; grid.focus(); draw(); };
    const down = () => move(cursor + 1);
    const up = () => move(cursor - 1);
    const onGrid = { ArrowDown: down, j: down, ArrowUp: up, k: up, Enter: toggle, Escape: close,
      ArrowRight: () => turn(1), ArrowLeft: () => turn(-1), Home: () => ask({ start: 0 }),
      End: () => ask({ start: Math.max(0, Math.ceil(page().found / query.size) - 1) * query.size }),
      "]": () => stepSamples(1), "[": () => stepSamples(-1), " ": () => current() && tick(current().line),
      "/": () => search.select() };
    const leave = () => grid.focus();
    const onSearch = { Enter: leave, ArrowDown: leave, Escape: leave };
    const act = (event.target === grid ? onGrid : event.target === search ? onSearch : { Escape: close })[event.key];
    if (!act) return;
    event.preventDefault();
    act();
  }

  function draw() {
    const { lines, start, found, counts } = page();
    const text = page().query.search.trim();
    const focused = root.contains(document.activeElement) && document.activeElement;
    const scrolled = [...(pane?.querySelectorAll("pre") ?? [])].map((pre) => [pre, pre.scrollTop]);
    const columns = fitted(plan, page(), room);
    const body = lines.flatMap((line, place) => {
      const onclick = () => {
        if (String(getSelection()) && grid.contains(getSelection().anchorNode)) return; // the user is copying text
        open = place !== cursor || !open;
        grid.focus({ preventScroll: true });
        move(place);
      };
      const box = h("input", { type: "checkbox", "aria-label": "Tick for export", tabindex: -1,
        checked: query.ticked.includes(line.line), onclick: (event) => { event.stopPropagation(); tick(line.line); } });
      const cells = columns.map((column) => h("td", { class: column.look }, cell(line.cells[column.place], text)));
      const kind = place === cursor ? "eb-line eb-current" : "eb-line";
      const under = (name, content) => h("tr", { class: name }, h("td", { colspan: cells.length + 1 }, content));
      const opened = open && place === cursor && row?.line === line.line;
      return [h("tr", { class: kind, onclick }, h("td", {}, box), cells),
        line.match && !opened && Object.assign(under("eb-match", h("div", {}, marked(line.match, text))), { onclick }),
        opened && under("eb-pane", pane)];
    });
    const widths = columns.map(({ em, kind }) => h("col", { style: kind !== "long" && `width:${em}em` }));
    grid.replaceChildren(h("table", { style: `min-width:${columns.reduce((sum, { em }) => sum + em, 2)}em` },
      h("colgroup", {}, h("col", { style: "width:2em" }), widths), head(plan.runs, columns, query, sort), h("tbody", {}, body)));
    if (!lines.length) grid.append(h("p", {}, plan.total ? "No row matches." : "There are no rows."));
    for (const [pre, top] of scrolled) pre.scrollTop = top;

    const button = (keep, words, onclick, more) => h("button", { "data-keep": keep, onclick, ...more }, words);
    const offered = counts.some(([name]) => name === query.show) ? counts : [...counts, [query.show, 0]];
    chips.replaceChildren(...offered.map(([name, number]) => button(name, [name, h("small", {}, count(number))],
      () => ask({ show: name }), { "aria-pressed": `${name === query.show}` })));
    scores.replaceChildren(...page().scores.map(([name, score]) => h("span", {}, `${name}: ${score}`)));
    const ticked = query.ticked.length;
    foot.replaceChildren(h("span", {},
      button("previous", "Previous", () => turn(-1), { "aria-disabled": `${start === 0}` }),
      button("next", "Next", () => turn(1), { "aria-disabled": `${start + lines.length >= found}` }),
      found > 0 && `${count(start + 1)}–${count(start + lines.length)} of ${count(found)}`), notice, h("span", {},
      ticked > 0 && button("untick", "Untick all", () => ask({ ticked: [], start: query.start })),
      button("export", ticked ? `Export ${count(ticked)} ticked` : `Export ${count(found)}`, () => send({}))));
    groups.forEach((select, at) => (select.value = query.groups[plan.groups[at][0]] ?? ""));
    sides.value = query.side ?? "";
    if (document.activeElement !== search) search.value = query.search;

    // Drawing replaces the buttons, and the keyboard must not fall back to the notebook.
    if (focused && document.activeElement !== focused) {
      const again = [...root.querySelectorAll("[data-keep]")].find((one) => one.dataset.keep === focused.dataset.keep);
      (again ?? grid).focus({ preventScroll: true });
    }
    if (focused === grid) grid.querySelector(".eb-current")?.scrollIntoView({ block: "nearest" });
  }

  function onPage() {
    if (JSON.stringify(page().query) !== JSON.stringify(model.get("query"))) return; // a later one is on its way
    query = { ...model.get("query"), start: page().start };
    cursor = Math.max(0, Math.min(cursor, page().lines.length - 1));
    waiting(false);
    refresh();
  }

  function onMessage(message, buffers) {
    if (message.view !== view || (message.row && message.number !== asked)) return;
    waiting(false);
    if (message.error) notice.textContent = message.error;
    else if (message.row) {
      row = message.row;
      pane = openRow(row, query.search.trim(), choose);
      draw();
      for (const pre of pane.querySelectorAll("pre")) {
        reveal(pre.querySelector(".eb-found") ?? pre.querySelector(".eb-evidence"));
        pre.parentNode.querySelector(".eb-expand").hidden = pre.scrollHeight <= pre.clientHeight;
      }
      if (document.activeElement === grid) {
        for (const node of [pane, grid.querySelector(".eb-current")]) node?.scrollIntoView({ block: "nearest" });
      }
    } else {
      const href = URL.createObjectURL(new Blob(buffers, { type: "text/csv" }));
      h("a", { href, download: "rows.csv" }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    }
  }

  const resizing = new ResizeObserver(([{ contentRect }]) => {
    const em = Math.floor(contentRect.width / parseFloat(getComputedStyle(root).fontSize));
    if (em > 0 && em !== room) {
      room = em;
      requestAnimationFrame(draw);
    }
  });
  resizing.observe(root);
  model.on("change:page", onPage);
  model.on("msg:custom", onMessage);
  el.append(root);
  draw();
  return () => {
    resizing.disconnect();
    model.off("change:page", onPage);
    model.off("msg:custom", onMessage);
  };
}

export default { render };
