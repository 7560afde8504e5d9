// The stages side by side. Like each view, it gives its nodes, its panes, and a function that shows the selection.

function figuresOf({ registers, spills, shared, warps, blocks, occupancy, limitedBy, waves }) {
  const figure = (value, text, bad) => element("span", { class: `figure ${bad ? "bad" : ""}` }, element("b", {}, value), ` ${text}`);
  return [
    warps && figure(warps, warps === 1 ? "warp" : "warps"),
    registers && figure(registers, "registers"),
    spills >= 0 && figure(byteText(spills), "spilled", spills > 0),
    shared >= 0 && figure(byteText(shared), "shared"),
    blocks >= 0 && figure(`${Math.round(100 * occupancy)}%`, `occupancy: ${counted(blocks, "block")}, limited by ${limitedBy}`),
    waves && figure(waves, `${waves === 1 ? "wave fits" : "waves fit"} the registers of a SIMD`),
  ];
}

function layoutNames(stage) {
  const layouts = new Set(stage.lines.flatMap(line => line.match(/(?<=\x01l)<.*?>/g) ?? []));
  return new Map([...layouts].map((layout, at) => [layout, `<L${at + 1}>`]));
}

function stagePane(app, stage) {
  const { model, compilation } = app, kinds = [];
  if (stage.id === "python") {
    for (const remark of model.remarks) kinds[remark.row] = "remarked";
    if (compilation.error) kinds[compilation.error.row] = "fault";
  }
  const pane = new Pane({ ...stage, kinds, layouts: layoutNames(stage) }, row => app.select(model.selectionAt(stage, row), stage.id, row));
  const remarks = stage.id !== "python" ? [] : model.remarks.toSorted((x, y) => x.row - y.row).map(({ row, text }) =>
    element("button", { "data-row": row, onclick: () => pane.choose(row) },
      element("b", {}, stage.numbers[row] || ""), element("span", {}, text)));
  if (remarks.length) pane.node.append(element("div", { class: "remarks" }, element("h2", {}, "Remarks"), remarks));
  pane.show = () => {
    pane.mark(model.markedRows(app.selection, stage), app.cursor?.stage === stage.id ? app.cursor.row : -1);
    for (const remark of remarks) remark.classList.toggle("marked", pane.marked.has(+remark.dataset.row));
    const first = remarks.find(remark => remark.classList.contains("marked"));
    if (first) first.parentNode.scrollTop += first.getBoundingClientRect().top - first.parentNode.getBoundingClientRect().top - 50;
  };
  return pane;
}

function defaultStages(model) {
  const code = model.stages.map(stage => stage.id).filter(id => !["python", "metadata"].includes(id));
  const wanted = ["ptx", "amdgcn", "asm", "ttgir", "sass", "ttir", "llir"].filter(id => code.includes(id));
  return ["python", ...wanted.slice(0, innerWidth > 1800 ? 4 : innerWidth > 1300 ? 3 : 2)];
}

function stagesView(app) {
  const { model, state } = app, usual = defaultStages(model);
  const isOpen = stage => state.panes[stage.id] ?? usual.includes(stage.id);
  const toggle = stage => app.change({ panes: { ...state.panes, [stage.id]: !isOpen(stage) } });
  const chips = model.stages.map(stage =>
    element("button", { class: "chip", "data-chip": stage.id, "aria-pressed": isOpen(stage), onclick: () => toggle(stage) }, stage.title));
  const panes = model.stages.filter(isOpen).map(stage => stagePane(app, stage));
  const nodes = [
    element("div", { class: "bar" }, figuresOf(app.compilation.figures), element("span", { class: "grow" }), chips),
    element("div", { class: "columns" }, panes.map(pane => pane.node)),
  ];
  return { nodes, panes, show: () => panes.forEach(pane => pane.show()) };
}
