// Layouts, shared memory, banks and the pipeline. Each picture follows the selection, and a click on it selects.

const BANKS = 32, BANK_BYTES = 4, MOST_CELLS_A_SIDE = 256;
const HUES = [228, 192, 152, 84, 44, 18, 340, 278];
const hueOf = number => HUES[number % HUES.length] + 12 * Math.floor(number / HUES.length);
const paint = (number, lightness = 74) => `hsl(${hueOf(number)} 68% ${lightness}%)`;
const legend = entries => element("div", { class: "legend" },
  entries.map(([colour, text]) => element("span", {}, element("i", { style: `background:${colour}` }), text)));
const label = (x, y, text, more) => element("text", { x, y, ...more }, text);

function pictureCard(id, title, control, ...content) {
  return element("section", { class: "card picture", "data-picture": id },
    element("div", { class: "head" }, element("h2", {}, title), control), element("div", { class: "body" }, ...content));
}

// Shows one item at a time: the one that the selection names, or else the last one shown.
function itemPicture(id, title, items, nameOf, draw, selectOp, nothing) {
  if (!items.length) return { node: pictureCard(id, title, null, element("p", {}, nothing)) };
  let shown = -1;
  const display = at => {
    control.value = shown = at;
    node.lastChild.replaceChildren(...draw(items[at]));
  };
  const control = menu(title, items.map(nameOf), 0, at => (display(at), selectOp(items[at].op)));
  const node = pictureCard(id, title, control);
  const follow = matches => {
    const found = shown >= 0 && matches(items[shown].op) ? shown : items.findLastIndex(item => matches(item.op));
    if (shown < 0 || (found >= 0 && found !== shown)) display(Math.max(found, 0));
  };
  return { node, follow };
}

// The first thread that holds an element, and its register.
function holderOf({ threadBits }, index) {
  let thread = 0, register = 0;
  for (let bit = 0, registerBit = 0; index >> bit; bit++) {
    const value = (index >> bit) & 1, place = threadBits.indexOf(bit);
    if (place >= 0) thread |= value << place;
    else register |= value << registerBit++;
  }
  return { thread, register };
}

function drawLayout(tile, lanes) {
  const size = tile.shape.reduce((x, y) => x * y), flat = tile.shape.length === 1 || tile.shape.at(-1) === 1;
  const pitch = flat ? Math.min(size, size > 1024 ? 128 : 32) : tile.shape.at(-1);
  const columns = Math.min(pitch, MOST_CELLS_A_SIDE), rows = Math.min(size / pitch, MOST_CELLS_A_SIDE);
  const cell = Math.floor(1024 / columns), gap = columns <= 64 && rows <= 32 ? 2 : 0;
  const tall = Math.max(1, Math.min(26, Math.floor(256 / rows)));
  const canvas = element("canvas", { width: columns * cell, height: 2 * rows * tall, style: `height:${rows * tall}px` });
  const pen = canvas.getContext("2d"), holders = upTo(rows * columns).map(at => holderOf(tile, Math.floor(at / columns) * pitch + (at % columns)));
  const fill = picked => holders.forEach(({ thread }, at) => {
    const lane = thread % lanes, shade = 56 + (20 * lane) / lanes + 7 * (lane & 1);
    pen.fillStyle = thread === picked ? "#11151d" : paint(Math.floor(thread / lanes), shade);
    pen.fillRect((at % columns) * cell, Math.floor(at / columns) * 2 * tall, cell - gap, 2 * tall - gap);
  });
  const copies = 2 ** tile.threadBits.filter(bit => bit < 0).length, threads = 2 ** tile.threadBits.length;
  const reading = element("p", { class: "reading" });
  const point = (row, column) => {
    const { thread, register } = holders[row * columns + column];
    let rest = row * pitch + column;
    const place = tile.shape.toReversed().map(extent => [rest % extent, (rest = Math.floor(rest / extent))][0]).reverse();
    reading.textContent = `[${place.join(", ")}] is in register ${register} of thread ${thread} ` +
      `(warp ${Math.floor(thread / lanes)}, lane ${thread % lanes}), whose elements are dark.`;
    fill(thread);
  };
  const cellAt = (offset, extent, count) => Math.max(0, Math.min(count - 1, Math.floor((offset / extent) * count)));
  canvas.addEventListener("pointermove", event =>
    point(cellAt(event.offsetY, canvas.clientHeight, rows), cellAt(event.offsetX, canvas.clientWidth, columns)));
  point(0, 0);
  const warps = [...new Set(holders.map(({ thread }) => Math.floor(thread / lanes)))].sort((x, y) => x - y);
  const facts = `${counted((size * copies) / threads, "element")} a thread` + (copies > 1 ? `; ${copies} threads hold each` : "") +
    (flat && size > pitch ? `; ${pitch} to a row` : "") + (rows * columns < size ? `; the first ${rows} × ${columns} are shown` : "");
  return [canvas, legend(warps.map(warp => [paint(warp, 68), `warp ${warp}`])), element("p", {}, `${facts}.`), reading];
}

// One row for each pass over the banks. The lanes of a group are served together, but a bank gives one word a pass.
function bankPasses({ laneBits, span, bytes, matrix }, lanes) {
  const address = lane => laneBits.reduce((sum, offset, bit) => ((lane >> bit) & 1 ? sum ^ offset : sum), 0);
  const words = Math.max(1, span / BANK_BYTES), together = BANKS / words, passes = [];
  for (let first = 0; first < (matrix ? 2 * bytes : lanes); first += together) {
    const banks = upTo(BANKS).map(() => new Map());
    for (let lane = first; lane < first + together; lane++) {
      for (const at of upTo(words)) {
        const word = Math.floor(address(lane) / BANK_BYTES) + at, bank = banks[word % BANKS];
        if (!bank.has(word)) bank.set(word, lane);
      }
    }
    for (const depth of upTo(Math.max(...banks.map(bank => bank.size))))
      passes.push({ first, together, depth, lanes: banks.map(bank => [...bank.values()][depth]) });
  }
  return passes;
}

function drawBanks(move, lanes) {
  const passes = bankPasses(move, lanes), left = 66, cell = 13, height = 22, ways = Math.max(...passes.map(pass => pass.depth)) + 1;
  const shapes = upTo(BANKS / 4).map(at => label(left + at * 4 * cell + 2, 9, String(4 * at)));
  passes.forEach((pass, row) => {
    const y = 14 + row * height;
    shapes.push(label(0, y + 14, pass.depth ? "conflict" : `lanes ${pass.first}–${pass.first + pass.together - 1}`));
    pass.lanes.forEach((lane, bank) => {
      const look = lane === undefined ? { class: "cell" } : { fill: pass.depth ? "#ff8590" : paint(lane % 8) };
      shapes.push(element("rect", { x: left + bank * cell, y, width: cell - 1, height: height - 3, rx: 2, ...look }));
      if (lane !== undefined)
        shapes.push(label(left + bank * cell + 6, y + 13, String(lane), { class: "label", "text-anchor": "middle", "font-size": 8 }));
    });
  });
  const verdict = element("b", { class: ways > 1 ? "bad" : "good" }, ways > 1 ? `${ways}-way bank conflicts.` : "No bank conflicts.");
  return [
    element("svg", { viewBox: `0 0 ${left + BANKS * cell} ${16 + passes.length * height}` }, label(0, 9, "bank"), shapes),
    element("p", {}, verdict, ` One instruction moves ${counted(move.bytes, "byte")} a thread${move.matrix ? ", as matrices" : ""}. ` +
      "Each row is one pass over the banks, with the lane that each bank serves."),
  ];
}

function memoryPicture({ areas }, stage, limit, selectOp) {
  if (!areas.length) return { node: pictureCard("memory", "Shared memory", null, element("p", {}, "The kernel uses none.")) };
  const total = Math.max(...areas.map(area => area.offset + area.bytes)), left = 50, width = 430, height = 225;
  const x = stamp => left + (width * Math.max(0, stage.ops.indexOf(stamp))) / stage.ops.length, y = bytes => 4 + (height * bytes) / total;
  const shapes = areas.map((area, at) => {
    const slots = area.name.includes("[") ? Math.max(area.slots, 1) : 1, tall = y(area.bytes) - y(0);
    const start = x(area.first), wide = Math.max(4, x(area.last) - start);
    const name = `${area.name}${slots > 1 ? ` × ${slots} slots` : ""} · ${byteText(area.bytes)}`;
    return element("g", { "data-op": area.op, onclick: () => selectOp(area.op) }, element("title", {}, `${name}, at byte ${area.offset}`),
      upTo(slots).map(slot => element("rect",
        { x: start, y: y(area.offset) + (slot * tall) / slots, width: wide, height: Math.max(2, tall / slots - 1), rx: 2, fill: paint(at) })),
      tall / slots > 11 && wide > 5.5 * name.length && label(start + 5, y(area.offset) + 10, name, { class: "label", stroke: "none" }));
  });
  const axis = [0, 0.25, 0.5, 0.75, 1].map(share => label(left - 5, y(share * total) + 4, byteText(Math.round(share * total)), { "text-anchor": "end" }));
  const drawing = element("svg", { viewBox: `0 0 ${left + width} ${height + 22}` },
    element("rect", { class: "cell", x: left, y: y(0), width, height, rx: 3 }), shapes, axis,
    label(left + width, height + 19, "program order →", { "text-anchor": "end" }));
  const use = `${byteText(total)}${limit ? ` of ${byteText(limit)}` : ""} in ${counted(areas.length, "area")}.`;
  return { node: pictureCard("memory", "Shared memory", null, drawing, element("p", {}, `${use} Areas that are never live together share bytes.`)) };
}

const ringName = at => String.fromCharCode(65 + at);

function roleSteps(role, selectOp) {
  const open = [element("div", { class: "steps" })];
  for (const { op, name, kind, depth, ring } of role.steps) {
    open.length = depth + 1;
    if (kind === "loop") open.push(open[depth].appendChild(element("div", { class: "steps" })));
    const text = kind === "loop" ? `↻ ${name}` : name.replace("ring_", "") + (ring >= 0 ? ` ${ringName(ring)}` : "");
    open.at(-1).append(element("button", { class: `step ${kind}`, "data-op": op, onclick: () => selectOp(op) }, text));
  }
  return open[0];
}

function pipelinePicture({ roles, rings }, selectOp) {
  const queues = rings.map(({ op, slots }, at) => element("span", { class: "ring" },
    element("button", { class: "step", "data-op": op, onclick: () => selectOp(op) }, `ring ${ringName(at)}: ${counted(slots, "stage")}`),
    upTo(slots).map(() => element("i", { class: "slot" }))));
  const lanes = roles.map(role => [
    element("p", {}, element("b", {}, role.name), role.warps > 1 && ` · warps ${role.first}–${role.first + role.warps - 1}`,
      role.warps === 1 && ` · warp ${role.first}`),
    roleSteps(role, selectOp),
  ]);
  const nothing = !roles.length && element("p", {}, "The kernel has no loops, accesses or products.");
  return { node: pictureCard("pipeline", "Pipeline and roles", null, element("div", { class: "steps" }, queues), lanes.flat(), nothing) };
}

function picturesView(app) {
  const { model } = app, data = model.pictures, stage = model.stage("ttgir") ?? { ops: [] };
  const selectOp = op => app.select({ step: model.lastStep, ops: [op] });
  const lineOf = op => model.stage("python").numbers[model.sourceRows(op, model.lastStep)[0]] ?? "?";
  const pictures = [
    itemPicture("layout", "Who holds what", data.tiles, tile => `line ${lineOf(tile.op)}: ${tile.name} ${tile.scalar}[${tile.shape}]`,
      tile => drawLayout(tile, data.lanes), selectOp, "No tile has a layout."),
    memoryPicture(data, stage, app.compilation.figures.sharedLimit, selectOp),
    itemPicture("banks", "Banks", data.moves, move => `line ${lineOf(move.op)}: ${move.name}, ${move.store ? "writing" : "reading"}`,
      move => drawBanks(move, data.lanes), selectOp, "No tile moves between registers and shared memory by loads or stores."),
    pipelinePicture(data, selectOp),
  ];
  const pane = stagePane(app, model.stage("python"));
  pane.node.style.flexGrow = 1;
  const gallery = element("div", { class: "gallery" }, pictures.map(picture => picture.node));
  const show = () => {
    const matches = model.matcher(app.selection, model.lastStep);
    pane.show();
    for (const picture of pictures) picture.follow?.(matches);
    for (const node of gallery.querySelectorAll("[data-op]")) node.classList.toggle("marked", matches(+node.dataset.op));
  };
  const bar = element("div", { class: "bar" }, figuresOf(app.compilation.figures));
  return { nodes: [bar, element("div", { class: "columns" }, pane.node, gallery)], panes: [pane], show };
}
