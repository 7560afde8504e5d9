// The header, the state and the keyboard.

const VIEWS = { Stages: stagesView, Passes: passesView, Pictures: picturesView, Compare: compareView };
const byId = id => document.getElementById(id);
const distinct = items => [...new Set(items)];

// Names each compilation by its kernel, and by the settings that differ among that kernel's, or else by its constants.
function nameCompilations(compilations) {
  for (const each of compilations) each.group = each.origin ? `${each.kernel} (${each.origin})` : each.kernel;
  for (const each of compilations) {
    const peers = compilations.filter(other => other.group === each.group && other.target === each.target);
    const names = Object.keys(each.settings), varying = names.filter(name => peers.some(other => other.settings[name] !== each.settings[name]));
    const shown = peers.length > 1 ? varying : [...each.constants, "num_warps"];
    each.variant = shown.map(name => `${name}=${each.settings[name]}`).join(" ") + (each.error ? " (fails)" : "");
  }
}

class App {
  constructor(data) {
    Object.assign(this, { compilations: data.compilations, selection: null, cursor: null, renders: 0 });
    this.state = { at: 0, view: "Stages", panes: {} };
    try {
      Object.assign(this.state, JSON.parse(decodeURIComponent(location.hash.slice(1))));
    } catch {} // there is no earlier state
    if (!this.compilations[this.state.at]) this.state.at = 0;
    if (!VIEWS[this.state.view]) this.state.view = "Stages";
    data.notes.forEach(text => this.note(text));
    nameCompilations(this.compilations);
    byId("theme").onclick = () => this.toggleTheme();
    byId("help").onclick = () => byId("keys").showModal();
    byId("keys").onclick = () => byId("keys").close();
    addEventListener("keydown", event => this.pressed(event));
    if (this.compilations.length) this.ready = this.render();
    else for (const id of ["kernel", "variant", "targets"]) byId(id).hidden = true;
  }

  note(text) {
    const close = element("button", { "aria-label": "Dismiss", onclick: () => close.parentNode.remove() }, "×");
    byId("notes").append(element("p", {}, close, text));
  }

  // The address keeps the state, so that it outlives a reload.
  change(changes) {
    Object.assign(this.state, changes);
    try {
      history.replaceState(null, "", `#${encodeURIComponent(JSON.stringify(this.state))}`);
    } catch {} // a notebook's frame has no address
    return (this.ready = this.render());
  }

  select(selection, stage, row) {
    Object.assign(this, { selection, cursor: stage ? { stage, row } : null });
    this.view.show();
  }

  async addPage(file) {
    try {
      const data = readPage(await file.text()), other = this.compilations.length;
      const added = data.compilations.map(each => ({ ...each, origin: `${file.name}, tilepy ${data.tilepy}` }));
      await unpack(added[0]);
      nameCompilations([...this.compilations, ...added]);
      this.compilations.push(...added);
      const alike = added.findIndex(each => each.kernel === this.compilation.kernel && each.target === this.compilation.target);
      await this.change({ other: other + Math.max(alike, 0) });
    } catch (error) {
      this.note(`${file.name} cannot be added: ${error.message}`);
    }
  }

  toggleTheme() {
    const isDark = this.state.theme ? this.state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    this.change({ theme: isDark ? "light" : "dark" });
  }

  peers(field) {
    const own = this.compilation;
    return this.compilations.filter(each => each.group === own.group && (field === "target" || each.target === own.target));
  }

  // Goes to the compilation that has this value, and is otherwise most like the present one.
  switchTo(field, value) {
    const own = this.compilation;
    const likeness = other => 1000 * (other.group === own.group) + 500 * (other.target === own.target) +
      Object.keys(own.settings).filter(name => own.settings[name] === other.settings[name]).length;
    const [best] = this.compilations.filter(each => each[field] === value).sort((x, y) => likeness(y) - likeness(x));
    this.change({ at: this.compilations.indexOf(best) });
  }

  drawHeader() {
    const own = this.compilation, variants = this.peers("variant"), groups = distinct(this.compilations.map(each => each.group));
    const fill = (id, texts, chosen, onChoose) => {
      byId(id).replaceChildren(...texts.map(text => element("option", {}, text)));
      byId(id).selectedIndex = chosen;
      byId(id).onchange = () => onChoose(byId(id).selectedIndex);
    };
    const buttons = (id, names, chosen, onChoose) => byId(id).replaceChildren(...names.map(name =>
      element("button", { "data-name": name, "aria-pressed": name === chosen, onclick: () => onChoose(name) }, name)));
    fill("kernel", groups, groups.indexOf(own.group), at => this.switchTo("group", groups[at]));
    fill("variant", variants.map(each => each.variant), variants.indexOf(own), at => this.change({ at: this.compilations.indexOf(variants[at]) }));
    buttons("targets", distinct(this.peers("target").map(each => each.target)), own.target, name => this.switchTo("target", name));
    buttons("views", Object.keys(VIEWS), this.state.view, view => this.change({ view }));
  }

  // Ops mean nothing in another compilation, but a line of the same kernel does.
  carrySelection(compilation, model) {
    const python = this.model?.stage("python"), [row] = python ? this.model.markedRows(this.selection, python) : [];
    const stays = row >= 0 && compilation.group === this.compilation.group;
    const there = stays ? model.stage("python").numbers.indexOf(python.numbers[row]) : -1;
    this.selection = there >= 0 ? { row: there } : null;
    this.cursor = there >= 0 ? { stage: "python", row: there } : null;
  }

  async render() {
    const turn = ++this.renders, compilation = this.compilations[this.state.at], model = await unpack(compilation);
    if (turn !== this.renders) return;
    const isNew = model !== this.model;
    if (isNew) this.carrySelection(compilation, model);
    Object.assign(this, { compilation, model });
    const view = await VIEWS[this.state.view](this);
    if (turn !== this.renders) return;
    const scrolled = new Map((isNew ? [] : this.view.panes).map(pane => [pane.node.dataset.stage, pane.scroller.scrollTop]));
    const error = compilation.error ? [element("pre", { class: "error" }, compilation.error.text)] : [];
    this.view = view;
    document.documentElement.style.colorScheme = this.state.theme ?? "";
    this.drawHeader();
    document.querySelector("main").replaceChildren(...error, ...view.nodes);
    for (const pane of view.panes) pane.scroller.scrollTop = scrolled.get(pane.node.dataset.stage) ?? 0;
    if (isNew && compilation.error) view.panes.find(pane => pane.node.dataset.stage === "python")?.reveal(compilation.error.row);
    view.show();
    view.placed?.();
    view.panes.forEach(pane => pane.draw());
  }

  // Focuses a pane beside this one, with its cursor on a counterpart.
  cross(pane, direction) {
    const next = this.view.panes[this.view.panes.indexOf(pane) + direction];
    if (!next) return;
    next.scroller.focus();
    if (next.marked.size && next.chosen < 0) next.mark(next.marked, [...next.marked].find(row => next.inSight(row)) ?? next.densest());
  }

  pressed(event) {
    const typing = event.target.matches("input") || (event.target.matches("select") && event.key.length > 1);
    if (!this.view || typing || event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
    const focused = this.view.panes.find(pane => pane.node.contains(event.target)), pane = focused ?? this.view.panes[0];
    const after = (items, item) => items[(items.indexOf(item) + 1) % items.length];
    const move = rows => (!focused && this.view.move ? this.view.move(rows) : (pane?.scroller.focus(), pane?.move(rows)));
    const views = Object.keys(VIEWS).map((view, at) => [at + 1, () => this.change({ view })]);
    const action = {
      ...Object.fromEntries(views),
      ...this.view.keys,
      ArrowUp: () => move(-1),
      ArrowDown: () => move(1),
      ArrowLeft: () => this.cross(pane, -1),
      ArrowRight: () => this.cross(pane, 1),
      Escape: () => this.select(null),
      n: () => pane?.jump(1),
      p: () => pane?.jump(-1),
      t: () => this.switchTo("target", after(distinct(this.peers("target").map(each => each.target)), this.compilation.target)),
      c: () => this.change({ at: this.compilations.indexOf(after(this.peers("variant"), this.compilation)) }),
      d: () => this.toggleTheme(),
      "/": () => pane?.finder.select(),
      "?": () => byId("keys").showModal(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}

const app = new App(JSON.parse(byId("tilepy-data").textContent));
