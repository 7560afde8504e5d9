// The passes, each with its time and what it changed.

const timeText = microseconds => (microseconds < 1000 ? `${microseconds.toFixed(0)} µs` : `${(microseconds / 1000).toFixed(1)} ms`);

// For each pass, the rows of its diff: { line, number, kind }.
function passDiffs({ steps, lines }) {
  let before = null;
  return steps.map(step => {
    const after = step.rows ?? before, old = before ?? after;
    before = after;
    return align(old.map(line => lines[line]), after.map(line => lines[line])).map(([i, j]) =>
      ({ line: j < 0 ? old[i] : after[j], number: j + 1, kind: i < 0 ? "added" : j < 0 ? "removed" : "" }));
  });
}

function passButton(step, rows, slowest, isChosen, onclick) {
  const [added, removed] = ["added", "removed"].map(kind => rows.filter(row => row.kind === kind).length);
  return element("button", { class: step.changes ? "" : "unchanged", "data-pass": step.name, "aria-pressed": isChosen, onclick },
    element("b", {}, step.name),
    element("span", {}, added > 0 && element("span", { class: "good" }, `+${added}`), removed > 0 && element("span", { class: "bad" }, ` −${removed}`)),
    element("span", { class: "dim" }, timeText(step.microseconds)),
    element("i", { style: `width:${(100 * step.microseconds) / slowest}%` }));
}

function diffPane(app, at, rows) {
  const { model } = app, { steps, lines, ops } = model.passes;
  const stepOf = row => (row.kind === "removed" ? at - 1 : at);
  const pane = new Pane({
    id: "pass", title: at ? `After ${steps[at].name}` : "From Python",
    lines: rows.map(row => lines[row.line]), numbers: rows.map(row => row.number), kinds: rows.map(row => row.kind),
  }, row => app.select({ step: stepOf(rows[row]), ops: [ops[rows[row].line]] }, `pass ${at}`, row));
  pane.show = () => {
    const matches = { [at]: model.matcher(app.selection, at), [at - 1]: model.matcher(app.selection, at - 1) };
    const marked = upTo(rows.length).filter(row => matches[stepOf(rows[row])](ops[rows[row].line]));
    pane.mark(new Set(marked), app.cursor?.stage === `pass ${at}` ? app.cursor.row : -1);
  };
  return pane;
}

function passesView(app) {
  const { model } = app, { steps } = model.passes;
  if (!steps.length) return { nodes: [element("p", { class: "dim" }, "No pass ran.")], panes: [], show() {} };
  const diffs = (model.diffs ??= passDiffs(model.passes));
  steps.forEach((step, at) => (step.changes = !at || diffs[at].some(row => row.kind)));
  const changing = upTo(steps.length).filter(at => steps[at].changes);
  const at = Math.min(app.state.pass ?? changing[1] ?? 0, steps.length - 1);
  const choose = pass => steps[pass] && app.change({ pass });
  const slowest = Math.max(...steps.map(step => step.microseconds));
  const buttons = steps.map((step, pass) => passButton(step, diffs[pass], slowest, pass === at, () => choose(pass)));
  const total = steps.reduce((sum, step) => sum + step.microseconds, 0);
  const list = element("div", { class: "list", onscroll: () => (app.passScroll = list.scrollTop) }, buttons);
  const head = element("div", { class: "head" }, element("h2", {}, "Passes"),
    element("span", { class: "dim" }, `${changing.length} of ${steps.length} change the IR · ${timeText(total)}`));
  const panes = [diffPane(app, at, diffs[at]), stagePane(app, model.stage("python"))];
  panes[0].node.style.flexGrow = 2;
  return {
    nodes: [element("div", { class: "columns" }, element("section", { class: "card passes" }, head, list), panes.map(pane => pane.node))],
    panes,
    show: () => panes.forEach(pane => pane.show()),
    placed() {
      list.scrollTop = app.passScroll ?? 0;
      buttons[at].scrollIntoView({ block: "nearest" });
      panes[0].reveal(Math.max(0, diffs[at].findIndex(row => row.kind)));
    },
    keys: { "[": () => choose(changing.findLast(pass => pass < at)), "]": () => choose(changing.find(pass => pass > at)) },
    move: rows => choose(at + rows),
  };
}
