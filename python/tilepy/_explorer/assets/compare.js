// Two compilations side by side: their figures, their instructions, and a diff of one stage.

// Registers, labels and addresses are numbered anew by any change, so they do not count as one.
const withoutNames = line => plainText(line)
  .replace(/\/\*[0-9a-f]+\*\/|(%[a-z]*|\bU?[RP]|\b[sva]|[!#^]|_x_|BB\d+_)\d+\b|\b([sva])\[\d+:\d+\]/g, "$1$2").trim();

const isAssembly = stage => ["ptx", "amdgcn", "asm"].includes(stage.id);

function instructionCounts(stage) {
  const counts = new Map();
  stage.lines.forEach((line, row) => {
    const name = stage.ops?.[row] && /^\s*(?:\/\*.*?\*\/\s*)?(?:%.* = )?(?:@\S+ )?([A-Za-z]\w*)/.exec(plainText(line))?.[1];
    if (name) counts.set(name, (counts.get(name) ?? 0) + 1);
  });
  return counts;
}

function countsTable(sides, stages) {
  const heading = text => element("tr", {}, [text, "A", "B"].map(cell => element("th", {}, cell)));
  const row = (name, values) => element("tr", { class: values[0] === values[1] ? "dim" : "differs" },
    [name, ...values].map(cell => element("td", {}, String(cell ?? "–"))));
  const names = { warps: "warps", registers: "registers", spills: "spilled bytes", shared: "shared bytes", blocks: "resident blocks" };
  const figures = Object.entries(names).map(([key, name]) => row(name, sides.map(side => side.figures[key])));
  const settings = Object.keys({ ...sides[0].settings, ...sides[1].settings })
    .filter(name => sides[0].settings[name] !== sides[1].settings[name])
    .map(name => row(name, sides.map(side => side.settings[name])));
  const counts = stages.map(instructionCounts), of = name => counts.map(count => count.get(name) ?? 0);
  const gap = name => Math.abs(of(name)[0] - of(name)[1]);
  const instructions = [...new Set(counts.flatMap(count => [...count.keys()]))].sort((x, y) => gap(y) - gap(x));
  return element("table", {}, settings.length > 0 && heading("Settings"), settings, heading("Resources"), figures,
    instructions.length > 0 && heading("Instructions"), instructions.map(name => row(name, of(name))));
}

function comparedPanes(stages) {
  const keys = stages.map(stage => stage.lines.map(stage.ops?.some(op => op) ? withoutNames : plainText));
  const rows = sideBySide(align(...keys));
  const panes = stages.map((stage, side) => {
    const kinds = rows.map(row => (row[side] < 0 ? "gap" : row[2] ? ["removed", "added"][side] : ""));
    const caption = `${kinds.filter(kind => kind && kind !== "gap").length} of ${counted(stage.lines.length, "line")} differ`;
    const pane = new Pane({
      id: "ab"[side], title: `${"AB"[side]} · ${stage.title}`, caption, kinds,
      lines: rows.map(row => stage.lines[row[side]] ?? ""),
      numbers: rows.map(row => (stage.numbers ? (stage.numbers[row[side]] ?? 0) : row[side] + 1)),
    }, row => panes.forEach(each => each.mark(new Set(), row)));
    pane.jump = direction => Pane.prototype.jump.call(pane, direction, row => rows[row]?.[2]);
    pane.scroller.addEventListener("scroll", () => (panes[1 - side].scroller.scrollTop = pane.scroller.scrollTop));
    return pane;
  });
  return { panes, first: rows.findIndex(row => row[2]) };
}

// The most similar other compilation: one from another page if there is any.
function usualPartner(app) {
  const own = app.compilation;
  const score = other => (other === own ? -1 : 8 * (other.kernel === own.kernel) + 4 * (other.origin !== own.origin) +
    2 * (other.target === own.target) + (other.variant === own.variant));
  return app.compilations.reduce((best, other, at) => (score(other) > score(app.compilations[best]) ? at : best), 0);
}

function pageOpener(app) {
  const input = element("input", { type: "file", accept: ".html", hidden: "", onchange: () => app.addPage(input.files[0]) });
  return [element("button", { class: "plain", onclick: () => input.click() }, "Add a saved page…"), input];
}

async function compareView(app) {
  const { state, compilations } = app;
  const other = compilations[state.other] ? state.other : usualPartner(app);
  const sides = [app.compilation, compilations[other]], models = await Promise.all(sides.map(unpack));
  const partner = stage => models[1].stage(stage.id) ?? (isAssembly(stage) && models[1].stages.find(isAssembly));
  const shared = models[0].stages.filter(partner);
  const stage = shared.find(each => each.id === (state.compared ?? "ttgir")) ?? shared[0];
  const stages = [stage, partner(stage)], { panes, first } = comparedPanes(stages);
  const labels = compilations.map(each => [each.target, each.group, each.variant].filter(Boolean).join(" · "));
  const menus = [menu("A", labels, state.at, at => app.change({ at, other })), menu("B", labels, other, at => app.change({ other: at }))];
  menus.forEach(node => node.classList.add("side"));
  const chips = shared.map(each => element("button",
    { class: "chip", "data-chip": each.id, "aria-pressed": each === stage, onclick: () => app.change({ compared: each.id }) }, each.title));
  const nodes = [
    element("div", { class: "bar" }, element("b", {}, "A"), menus[0], element("b", {}, " B"), menus[1], pageOpener(app)),
    element("div", { class: "bar" }, chips, element("span", { class: "dim" }, " The numbers of registers and labels are ignored.")),
    element("div", { class: "columns" }, panes.map(pane => pane.node), element("section", { class: "card counts" }, countsTable(sides, stages))),
  ];
  return { nodes, panes, show() {}, placed: () => panes[0].reveal(Math.max(first, 0)) };
}
