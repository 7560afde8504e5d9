// The page's data, and the relation between the ops of different stages.

const FORMAT = 1;
const MARK = "\x01";

function element(tag, attributes, ...children) {
  const inSvg = ["svg", "g", "rect", "text", "title"].includes(tag);
  const node = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(child => child || child === 0));
  return node;
}

const plainText = line => line.replace(/\x01./g, "");
const upTo = count => Array.from({ length: count }, (_, at) => at);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const byteText = bytes => (bytes < 1024 ? `${bytes} B` : `${+(bytes / 1024).toFixed(1)} KB`);

function menu(label, choices, chosen, onChoose) {
  const options = choices.map((text, at) => element("option", { value: at }, text));
  const node = element("select", { "aria-label": label, onchange: () => onChoose(+node.value) }, options);
  node.value = chosen;
  return node;
}

// The data of another page. Nothing in that page is run.
function readPage(text) {
  const found = /<script type="application\/json" id="tilepy-data">(.*?)<\/script>/s.exec(text);
  const data = found && JSON.parse(found[1]);
  if (data?.format > FORMAT) throw new Error(`it has format ${data.format}, and this page reads up to ${FORMAT}`);
  if (!data?.compilations?.length) throw new Error("it is not a page of tilepy's explorer");
  return data;
}

async function unpack(compilation) {
  if (compilation.model) return compilation.model;
  const bytes = Uint8Array.from(atob(compilation.details), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (compilation.model = new Model(await new Response(stream).json()));
}

// A selection is { step, ops }: some ops as they stood after that pass. In Python it is { row }.
class Model {
  constructor(details) {
    Object.assign(this, details);
    const fields = ([parent, heir, born, seen, rows]) => ({ parent, heir, born, seen, rows, absorbed: [] });
    this.ops = [null, ...details.ops.map(fields)];
    this.ops.forEach((op, stamp) => op?.heir && this.ops[op.heir].absorbed.push(stamp));
    this.lastStep = this.passes.steps.length - 1;
  }

  stage(id) {
    return this.stages.find(stage => stage.id === id);
  }

  // The ops after `step` from which an op after `later` descends: by being made from them, or by taking their place.
  origins(stamp, step, later) {
    const found = new Set(), visited = new Set(), open = [[stamp, later]];
    while (open.length) {
      const [at, until] = open.pop(), op = this.ops[at];
      if (!op || visited.has(at)) continue;
      visited.add(at);
      if (op.born <= step) found.add(at);
      else open.push([op.parent, op.born - 1]);
      for (const other of op.absorbed) {
        const seen = this.ops[other].seen;
        if (seen >= step && seen < until) open.push([other, seen]);
      }
    }
    return [...found];
  }

  sourceRows(stamp, step) {
    return this.origins(stamp, 0, step).flatMap(origin => this.ops[origin].rows);
  }

  // Tells whether an op after `step` is a counterpart of the selection.
  matcher(selection, step) {
    let test = () => false;
    if (selection?.ops && selection.step > step) {
      const earlier = new Set(selection.ops.flatMap(stamp => this.origins(stamp, step, selection.step)));
      test = stamp => earlier.has(stamp);
    } else if (selection?.ops) {
      test = stamp => this.origins(stamp, selection.step, step).some(origin => selection.ops.includes(origin));
    } else if (selection) {
      test = stamp => this.sourceRows(stamp, step).includes(selection.row);
    }
    const known = new Map();
    return stamp => known.get(stamp) ?? known.set(stamp, test(stamp)).get(stamp);
  }

  markedRows(selection, stage) {
    if (stage.id === "python") {
      if (!selection?.ops) return new Set(selection ? [selection.row] : []);
      return new Set(selection.ops.flatMap(stamp => this.sourceRows(stamp, selection.step)));
    }
    const matches = this.matcher(selection, stage.step);
    return new Set(upTo(stage.lines.length).filter(row => matches(stage.ops[row])));
  }

  selectionAt(stage, row) {
    return stage.id === "python" ? { row } : { step: stage.step, ops: stage.ops[row] ? [stage.ops[row]] : [] };
  }
}
