// Groups a graph's nodes into a tree of scopes, and places the items of one scope.
"use strict";

const MOST_ITEMS = 120;

// An item is a node (with `index`) or a scope (with `items`). Nodes come producers first.
function buildScopes(nodes) {
  const root = { label: "All", items: [], byLabel: new Map() };
  const leaves = nodes.map((node, index) => {
    const isPort = node.title === "Input" || node.title === "Output";
    let scope = root;
    for (const label of isPort ? [] : node.name.split("/").filter(Boolean).slice(0, -1)) {
      if (!scope.byLabel.has(label)) {
        scope.byLabel.set(label, { label, items: [], byLabel: new Map() });
        scope.items.push(scope.byLabel.get(label));
      }
      scope = scope.byLabel.get(label);
    }
    const leaf = { index, first: index, count: 1, ms: node.ms || 0, isPort };
    scope.items.push(leaf);
    return leaf;
  });
  const inner = root.items.filter((item) => !item.isPort);
  if (inner.length === 1 && inner[0].items) {
    root.items = root.items.flatMap((item) => (item.isPort ? [item] : onlyChild(item).items || [onlyChild(item)]));
  }
  return { root: finishScope(root, nodes), leaves };
}

// A scope with one item says nothing by itself.
function onlyChild(item) {
  while (item.items && item.items.length === 1) {
    const child = item.items[0];
    if (child.items) child.label = item.label + "/" + child.label;
    item = child;
  }
  return item;
}

// Cuts long runs of items into parts, so that no view has more than MOST_ITEMS.
function finishScope(scope, nodes) {
  scope.items = scope.items.map(onlyChild).map((item) => (item.items ? finishScope(item, nodes) : item));
  while (scope.items.length > MOST_ITEMS) {
    const size = Math.min(MOST_ITEMS, Math.ceil(Math.sqrt(scope.items.length) * 2));
    const parts = [];
    for (let start = 0; start < scope.items.length; start += size) {
      const part = adopt({ items: scope.items.slice(start, start + size) });
      part.label = nodes[part.first].name.split("/").slice(-2).join("/") + " …";
      parts.push(part);
    }
    scope.items = parts;
  }
  return adopt(scope);
}

function adopt(scope) {
  Object.assign(scope, { first: scope.items.length ? scope.items[0].first : 0, count: 0, ms: 0 });
  for (const item of scope.items) {
    item.parent = scope;
    scope.count += item.count;
    scope.ms += item.ms;
  }
  return scope;
}

// For each of the scope's items, the set of the others that feed it.
function findFeeders(scope, nodes) {
  const owners = new Map();
  for (const item of scope.items) {
    for (const work = [item]; work.length; ) {
      const next = work.pop();
      if (next.items) work.push(...next.items);
      else owners.set(next.index, item);
    }
  }
  const feeders = new Map(scope.items.map((item) => [item, new Set()]));
  for (const [index, item] of owners) {
    for (const producer of nodes[index].from) {
      const feeder = owners.get(producer);
      if (feeder && feeder !== item) feeders.get(item).add(feeder);
    }
  }
  return feeders;
}

// Rows of items, each below those that feed it, but for loops. A wide row wraps.
function arrange(scope, feeders, columns) {
  const depths = new Map();
  const depthOf = (item) => {
    if (!depths.has(item)) {
      depths.set(item, -1);
      depths.set(item, Math.max(-1, ...[...feeders.get(item)].map(depthOf)) + 1);
    }
    return depths.get(item);
  };
  const lastFirst = [...scope.items].reverse();
  lastFirst.forEach(depthOf);
  // What nothing here feeds sits just above its first reader.
  for (const item of scope.items.filter((each) => !feeders.get(each).size)) {
    const readers = scope.items.filter((each) => feeders.get(each).has(item));
    if (readers.length) depths.set(item, Math.max(0, Math.min(...readers.map(depthOf)) - 1));
  }
  const levels = [];
  for (const item of scope.items) (levels[depthOf(item)] ||= []).push(item);

  const places = new Map();
  let row = 0;
  for (const level of levels.filter(Boolean)) {
    const pull = (item) => {
      const placed = [...feeders.get(item)].filter((feeder) => places.has(feeder));
      return placed.reduce((sum, feeder) => sum + places.get(feeder).column, 0) / (placed.length || 1);
    };
    const ordered = level.map((item) => [pull(item), item]).sort((a, b) => a[0] - b[0]);
    for (; ordered.length; row++) {
      ordered.splice(0, columns).forEach(([, item], at, all) => {
        places.set(item, { row, column: at - (all.length - 1) / 2 });
      });
    }
  }
  return { places, rows: row };
}
