// Draws one scope of a graph at a time. Names from the model only ever become text nodes.
"use strict";

const BOX = { width: 176, height: 36, across: 190, down: 54, margin: 14 };
const MOST_MATCHES = 100;
const views = {};

function make(tag, parent, attributes = {}, text = null) {
  const isDrawing = tag === "svg" || parent instanceof SVGElement;
  const element = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== null) element.textContent = text;
  return parent.appendChild(element);
}

function button(parent, text, action) {
  const element = make("button", parent, {}, text);
  element.onclick = action;
  return element;
}

function edgePath(from, to) {
  if (to.y - from.y === BOX.down) {
    const start = from.y + BOX.height, middle = (start + to.y) / 2;
    return `M${from.x} ${start}C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${to.y}`;
  }
  // Longer edges go round the boxes between: forwards on the right, backwards on the left.
  const side = to.y > from.y ? 1 : -1, half = BOX.height / 2;
  const [x1, x2] = [from.x, to.x].map((x) => x + (side * BOX.width) / 2);
  const bend = side * Math.min(60, 14 + Math.abs(to.y - from.y) / 8);
  return `M${x1} ${from.y + half}C${x1 + bend} ${from.y + half} ${x2 + bend} ${to.y + half} ${x2} ${to.y + half}`;
}

class GraphView {
  constructor(card, nodes) {
    Object.assign(this, { nodes }, buildScopes(nodes));
    for (const part of ["canvas", "matches", "details"]) this[part] = card.querySelector("." + part);
    this.trail = card.querySelector("nav");
    this.texts = nodes.map((node) => [node.name, node.title, ...(node.sources || [])].join("\n").toLowerCase());
    const input = card.querySelector("input");
    input.oninput = input.onfocus = () => this.search(input.value);
    input.onkeydown = (event) => event.key === "Enter" && this.matches.querySelector("button")?.click();
    this.open(this.root);
  }

  open(scope, chosen = null) {
    this.scope = scope;
    this.matches.hidden = true;
    this.details.hidden = !chosen;
    this.trail.replaceChildren();
    const path = [];
    for (let step = scope; step; step = step.parent) path.unshift(step);
    for (const step of path) button(this.trail, step.label, () => this.open(step)).disabled = step === scope;

    const feeders = findFeeders(scope, this.nodes);
    const width = Math.max(this.canvas.clientWidth - 20, BOX.across);
    const { places, rows } = arrange(scope, feeders, Math.max(1, Math.floor((width - 30) / BOX.across)));
    const at = (item) => ({
      x: width / 2 + places.get(item).column * BOX.across,
      y: BOX.margin + places.get(item).row * BOX.down,
    });
    this.canvas.replaceChildren();
    const svg = make("svg", this.canvas, { width, height: rows * BOX.down + (chosen ? 210 : BOX.margin) });
    for (const [item, others] of feeders) {
      for (const feeder of others) make("path", svg, { class: "edge", d: edgePath(at(feeder), at(item)) });
    }
    for (const item of scope.items) this.drawBox(svg, item, at(item), item === chosen);
    this.canvas.scrollTop = chosen ? at(chosen).y - 120 : 0;
  }

  drawBox(svg, item, { x, y }, isChosen) {
    const node = this.nodes[item.index];
    const kind = `box ${node ? "" : "scope"} ${isChosen ? "chosen" : ""}`;
    const box = make("g", svg, { class: kind, transform: `translate(${x} ${y})` });
    const shape = { x: -BOX.width / 2, width: BOX.width, height: BOX.height, rx: node ? 4 : 10 };
    make("title", box, {}, node ? `${node.title}\n${node.name}` : item.label);
    make("rect", box, shape);
    if (item.ms) make("rect", box, { ...shape, class: "heat", opacity: 0.5 * Math.sqrt(item.ms / this.scope.ms) });
    const time = item.ms ? `, ${item.ms.toPrecision(2)} ms` : "";
    const heading = node ? node.title : item.label;
    const caption = (node ? node.name : `${item.count} nodes`) + time;
    make("text", box, { y: 15 }, heading.length > 25 ? heading.slice(0, 24) + "…" : heading);
    make("text", box, { y: 29 }, caption.length > 29 ? "…" + caption.slice(-28) : caption);
    box.onclick = () => (node ? this.choose(item.index) : this.open(item));
  }

  choose(index) {
    const leaf = this.leaves[index], node = this.nodes[index];
    this.open(leaf.parent, leaf);
    this.details.replaceChildren();
    make("strong", this.details, {}, `${node.title}: ${node.name}`);
    const list = make("dl", this.details);
    const row = (name, text = null) => (make("dt", list, {}, name), make("dd", list, {}, text));
    for (const [name, value] of node.facts) row(name, value);
    const readers = this.nodes.flatMap((other, at) => (other.from.includes(index) ? [at] : []));
    for (const [name, indices] of [["reads", node.from], ["read by", readers]]) {
      const cell = indices.length && row(name);
      for (const other of [...new Set(indices)].slice(0, MOST_MATCHES)) {
        button(cell, this.nodes[other].name || this.nodes[other].title, () => this.choose(other));
      }
    }
    const sources = node.sources?.length && row("made from");
    for (const name of (node.sources || []).slice(0, MOST_MATCHES)) {
      const found = views.before ? views.before.nodes.findIndex((other) => other.name === name) : -1;
      button(sources, name, () => views.before.choose(found)).disabled = found < 0;
    }
  }

  search(words) {
    const wanted = words.trim().toLowerCase();
    const found = wanted ? this.texts.flatMap((text, index) => (text.includes(wanted) ? [index] : [])) : [];
    this.matches.hidden = !wanted;
    this.matches.replaceChildren();
    const shown = found.length > MOST_MATCHES ? `, of which the first ${MOST_MATCHES} are shown` : "";
    make("small", this.matches, {}, `${found.length} found${shown}`);
    for (const index of found.slice(0, MOST_MATCHES)) {
      button(this.matches, `${this.nodes[index].name} (${this.nodes[index].title})`, () => this.choose(index));
    }
  }
}

for (const [key, nodes] of Object.entries(JSON.parse(document.getElementById("graphs").textContent))) {
  if (nodes && document.getElementById(key)) views[key] = new GraphView(document.getElementById(key), nodes);
}
