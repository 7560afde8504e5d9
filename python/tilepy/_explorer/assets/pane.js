// A pane of lines. Only those in sight are in the document, so that length costs nothing.

const ROW_HEIGHT = 19, SPARE_ROWS = 12, RULER_STEPS = 300;

// `layouts` has short names for layouts, which would else push the ops out of sight.
function colouredText(line, layouts) {
  const [first, ...runs] = line.split(MARK);
  return [first, ...runs.map(run => {
    const text = run.slice(1), layout = text.trim(), name = run[0] === "l" && layouts?.get(layout);
    return element("span", { class: `t${run[0]}`, ...(name && { title: layout }) }, name ? text.replace(layout, name) : text);
  })];
}

class Pane {
  // `numbers` and `kinds` are optional, and hold each row's number and class.
  constructor({ id, title, lines, numbers, kinds = [], caption, layouts }, onChoose) {
    Object.assign(this, { lines, numbers, kinds, layouts, onChoose, marked: new Set(), chosen: -1 });
    const widest = lines.reduce((most, line) => Math.max(most, plainText(line).length), 0);
    const digits = String((numbers ?? [lines.length]).reduce((x, y) => Math.max(x, y), 10)).length;
    const style = `height:${lines.length * ROW_HEIGHT + 8}px;width:${widest + digits + 5}ch;--digits:${digits}`;
    this.rows = element("div", { class: "rows", onclick: event => this.clicked(event) });
    this.scroller = element("div", { class: "scroller", tabindex: 0, "aria-label": title, onscroll: () => this.draw() },
      element("div", { class: "sheet", style }, this.rows));
    this.ruler = element("div", { class: "ruler" });
    this.caption = caption ?? counted(lines.length, "line");
    this.status = element("span", { class: "dim" }, this.caption);
    this.finder = element("input", { placeholder: "find", "aria-label": `Find in ${title}`, onkeydown: event => this.find(event) });
    this.node = element("section", { class: "card pane", "data-stage": id },
      element("div", { class: "head" }, element("h2", {}, title), this.status, this.finder),
      element("div", { class: "window" }, this.scroller, this.ruler));
    this.drawRuler();
    new ResizeObserver(() => this.draw()).observe(this.scroller);
  }

  sight() {
    const { scrollTop, clientHeight } = this.scroller;
    return [Math.ceil(scrollTop / ROW_HEIGHT), Math.floor((scrollTop + clientHeight) / ROW_HEIGHT)];
  }

  draw() {
    const [top, bottom] = this.sight(), first = Math.max(0, top - SPARE_ROWS);
    const rows = upTo(Math.max(0, Math.min(this.lines.length, bottom + SPARE_ROWS) - first)).map(at => {
      const row = first + at, state = row === this.chosen ? "chosen" : this.marked.has(row) ? "marked" : "";
      const number = element("span", { class: "number" }, String((this.numbers ? this.numbers[row] : row + 1) || ""));
      return element("div", { class: `row ${this.kinds[row] ?? ""} ${state}`, "data-row": row },
        number, colouredText(this.lines[row], this.layouts));
    });
    this.rows.style.top = `${first * ROW_HEIGHT}px`;
    this.rows.replaceChildren(...rows);
  }

  // "marked", "added", "removed" or nothing.
  notable(row) {
    return this.marked.has(row) ? "marked" : ["added", "removed"].find(kind => kind === this.kinds[row]);
  }

  drawRuler() {
    const ticks = new Map(), count = this.lines.length;
    for (let row = 0; row < count; row++)
      if (this.notable(row)) ticks.set(Math.floor((row / count) * RULER_STEPS), this.notable(row));
    this.ruler.style.maxHeight = `${count * ROW_HEIGHT}px`;
    const tick = ([at, kind]) => element("i", { class: kind, style: `top:${(100 * at) / RULER_STEPS}%;height:${100 / count}%` });
    this.ruler.replaceChildren(...[...ticks].map(tick));
  }

  inSight(row) {
    const [top, bottom] = this.sight();
    return row >= top && row < bottom;
  }

  reveal(row) {
    const [top, bottom] = this.sight();
    if (row === top - 1 || row === bottom) this.scroller.scrollTop += (row < top ? -1 : 1) * ROW_HEIGHT;
    else if (!this.inSight(row)) this.scroller.scrollTop = row * ROW_HEIGHT - this.scroller.clientHeight / 4;
    this.draw();
  }

  // The first marked row of the first screenful that has about the most of them.
  densest() {
    const rows = [...this.marked].sort((x, y) => x - y), [top, bottom] = this.sight();
    const counts = [];
    for (let first = 0, end = 0; first < rows.length; first++) {
      while (end < rows.length && rows[end] <= rows[first] + (bottom - top) * 0.7) end++;
      counts.push(end - first);
    }
    const most = counts.reduce((x, y) => Math.max(x, y), 0);
    return rows[counts.findIndex(count => count >= 0.7 * most)];
  }

  mark(rows, chosen = -1) {
    Object.assign(this, { marked: rows, chosen });
    this.status.textContent = rows.size ? `${rows.size.toLocaleString("en")} of ${this.caption}` : this.caption;
    this.drawRuler();
    if (chosen >= 0) this.reveal(chosen);
    else if (rows.size && ![...rows].some(row => this.inSight(row))) this.reveal(this.densest());
    else this.draw();
  }

  choose(row) {
    if (row >= 0 && row < this.lines.length) this.onChoose(row);
  }

  clicked(event) {
    const row = event.target.closest(".row");
    if (row && getSelection().isCollapsed) this.choose(+row.dataset.row);
  }

  move(rows) {
    const from = this.chosen >= 0 ? this.chosen + rows : this.sight()[0];
    this.choose(Math.max(0, Math.min(this.lines.length - 1, from)));
  }

  // The first row after `from` that passes the test, going round at the ends; or -1.
  search(from, direction, test) {
    const count = this.lines.length;
    return upTo(count).map(at => (from + direction * (at + 1) + 2 * count) % count).find(test) ?? -1;
  }

  // Shows the next run of notable rows, and leaves the selection as it is.
  jump(direction, notable = row => this.notable(row)) {
    const from = this.chosen >= 0 ? this.chosen : this.sight()[0] - 1;
    const row = this.search(from, direction, at => notable(at) && !notable(at - 1));
    if (row >= 0) this.mark(this.marked, row);
  }

  find(event) {
    const wanted = this.finder.value.toLowerCase();
    if (event.key === "Escape") this.scroller.focus();
    if (event.key !== "Enter" || !wanted) return;
    const row = this.search(this.chosen, event.shiftKey ? -1 : 1, at => plainText(this.lines[at]).toLowerCase().includes(wanted));
    this.finder.classList.toggle("bad", row < 0);
    this.choose(row);
  }
}
