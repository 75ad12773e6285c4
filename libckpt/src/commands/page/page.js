// Draws the data that page.cpp puts into the page. Names from a checkpoint only ever become text nodes.

/**
 * @typedef {number | string} Figure JSON has NaN and infinity as text.
 * @typedef {{min: Figure, max: Figure, mean: Figure, std: Figure, zero_share: Figure, nans: number,
 *   infinities: number}} Stats
 * @typedef {{elements: number, changed: number, max_absolute: Figure, max_relative: Figure, relative_l2: Figure,
 *   new_nans: number, new_infinities: number}} Change
 * @typedef {{low: number, high: number, counts: number[][]}} Histogram A list of counts for each checkpoint.
 * @typedef {{path: string, text: string, bytes?: number, tied_to?: string, stats?: Stats, histogram?: Histogram,
 *   change?: Change, difference?: string}} Entry A tensor has `bytes`.
 * @typedef {{path: string, tensors: number, changed_tensors: number, relative_l2: Figure}} Layer
 * @typedef {{title: string, facts: [string, string][], entries: Entry[], layers?: Layer[]}} Page
 * @typedef {{label: string, children: Map<string, Branch>, entries: Entry[], tensors: number, bytes: number,
 *   differences: number, faulty: number}} Branch
 */

const ROWS_AT_FIRST = 60;
const ROWS_FOR_A_SEARCH = 400;
const ROWS_AT_A_TIME = 200;
const DEEPEST_LEVEL = 24;

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {Page} */
const page = JSON.parse(byId("data").textContent ?? "");
const search = /** @type {HTMLInputElement} */ (byId("search"));
const onlyDifferences = /** @type {HTMLInputElement} */ (byId("only-differences"));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} content
 */
function element(tag, className, ...content) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...content);
  return made;
}

/** @param {number} bytes */
function sizeText(bytes) {
  const rounded = Number(bytes.toPrecision(3));
  const power = Math.floor(Math.log10(Math.max(rounded, 1)) / 3);
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB", "PB", "EB"][power]}`;
}

/** @param {Figure} figure */
function figureText(figure) {
  if (typeof figure === "string") return figure;
  const size = Math.abs(figure);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? figure.toExponential(2) : `${Number(figure.toPrecision(4))}`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} share */
function bar(share) {
  const filled = element("div", "bar");
  filled.style.width = share > 0 ? `max(2px, ${Math.min(share, 1) * 100}%)` : "0";
  return element("div", "track", filled);
}

/**
 * @param {Histogram} histogram
 * @param {number} pixels Its height.
 */
function chart({ counts }, pixels) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", `0 0 ${counts[0].length} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("height", `${pixels}`);
  const most = Math.max(1, ...counts.flat());
  for (const series of counts) {
    // A single outlier should still show.
    const steps = series.map((count) => `V${1 - (count > 0 ? Math.max(count / most, 1 / pixels) : 0)}h1`);
    const path = document.createElementNS(namespace, "path");
    path.setAttribute("d", `M0 1${steps.join("")}V1z`);
    svg.append(path);
  }
  return svg;
}

/** @param {[string, string][]} pairs */
function terms(pairs) {
  return pairs.flatMap(([term, text]) => [element("dt", "", term), element("dd", "", text)]);
}

/**
 * @param {string} label
 * @returns {Branch}
 */
function newBranch(label) {
  return { label, children: new Map(), entries: [], tensors: 0, bytes: 0, differences: 0, faulty: 0 };
}

/**
 * Names are cut at dots too, so that a state dict unfolds into its modules.
 * @param {Entry[]} entries
 */
function treeOf(entries) {
  const root = newBranch("");
  for (const entry of entries) {
    const levels = (entry.path || "/").split(/(?<=[./])/);
    if (levels.length > DEEPEST_LEVEL) levels.push(levels.splice(DEEPEST_LEVEL).join(""));
    let branch = root;
    for (const label of [...levels, null]) {
      branch.tensors += entry.bytes === undefined ? 0 : 1;
      branch.bytes += entry.tied_to === undefined ? (entry.bytes ?? 0) : 0;
      branch.differences += entry.difference ? 1 : 0;
      branch.faulty += faultOf(entry) ? 1 : 0;
      if (label === null) break;
      const child = branch.children.get(label) ?? newBranch(label);
      branch.children.set(label, child);
      branch = child;
    }
    branch.entries.push(entry);
  }
  joinChains(root);
  return root;
}

/** @param {Branch} parent */
function joinChains(parent) {
  for (const branch of parent.children.values()) {
    while (branch.children.size === 1 && branch.entries.length === 0) {
      const [only] = branch.children.values();
      Object.assign(branch, only, { label: branch.label + only.label });
    }
    joinChains(branch);
  }
}

/**
 * The branches to show open: whole levels from the top, as far as they fit into so many rows.
 * @param {Branch} root
 * @param {number} rows
 */
function openWithin(root, rows) {
  const open = new Set();
  const queue = [...root.children.values()];
  let used = queue.length;
  for (const branch of queue) {
    if (used + branch.children.size > rows) break;
    used += branch.children.size;
    open.add(branch);
    queue.push(...branch.children.values());
  }
  return open;
}

/**
 * Empty if the tensor is finite, or no less so than before.
 * @param {Entry} entry
 */
function faultOf({ stats, change }) {
  const [nans, infinities] = change ? [change.new_nans, change.new_infinities] : [stats?.nans, stats?.infinities];
  return nans || infinities ? `${change ? "new: " : ""}${nans} NaN, ${infinities} infinite` : "";
}

/** @param {Entry} entry */
function remark(entry) {
  const { tied_to, stats, change } = entry;
  if (faultOf(entry)) return element("span", "bad", faultOf(entry));
  if (change?.changed === 0) return element("span", "dim", "same");
  if (change?.relative_l2 === 0) return element("span", "changed", `${counted(change.changed, "element")} changed`);
  if (change) return element("span", "changed", `rel L2 ${figureText(change.relative_l2)}`);
  if (tied_to !== undefined) return element("span", "dim", `tied to ${tied_to}`);
  if (!stats || stats.mean === "nan") return element("span", "");
  const spread = typeof stats.std === "number" ? ` ± ${figureText(stats.std)}` : "";
  return element("span", "dim", figureText(stats.mean) + spread);
}

/** @param {Entry} entry */
function detail({ path, stats, change, histogram }) {
  /** @type {[string, string][]} */
  const pairs = [["path", path || "/"]];
  if (stats) {
    pairs.push(["range", `${figureText(stats.min)} to ${figureText(stats.max)}`]);
    pairs.push(["mean", figureText(stats.mean)], ["std", figureText(stats.std)]);
    pairs.push(["zeros", `${figureText(100 * Number(stats.zero_share))}%`]);
  }
  if (change) {
    pairs.push(["changed", `${change.changed.toLocaleString("en")} of ${counted(change.elements, "element")}`]);
    pairs.push(["max abs", figureText(change.max_absolute)], ["max rel", figureText(change.max_relative)]);
  }
  const panel = element("div", "detail indented");
  if (histogram) {
    const legend = histogram.counts.length > 1 ? "A in blue, B in orange" : "";
    const labels = [figureText(histogram.low), legend, figureText(histogram.high)];
    const caption = element("figcaption", "", ...labels.map((label) => element("span", "", label)));
    panel.append(element("figure", "", chart(histogram, 130), caption));
  }
  panel.append(element("dl", "", ...terms(pairs)));
  return panel;
}

/**
 * A row whose content is made when it is first opened, since a checkpoint may have 100,000 tensors.
 * @param {string} className
 * @param {Node[]} cells
 * @param {(into: HTMLElement) => void} fill
 * @param {boolean} open
 */
function unfolding(className, cells, fill, open) {
  const details = element("details", className, element("summary", "row", ...cells));
  details.open = open;
  if (open) fill(details);
  else details.addEventListener("toggle", () => fill(details), { once: true });
  return details;
}

/**
 * @template Item
 * @param {HTMLElement} into
 * @param {Item[]} items
 * @param {(item: Item) => HTMLElement | HTMLElement[]} draw
 */
function appendInParts(into, items, draw) {
  into.append(...items.slice(0, ROWS_AT_A_TIME).flatMap(draw));
  const rest = items.slice(ROWS_AT_A_TIME);
  if (rest.length === 0) return;
  const more = element("button", "indented", `Show more (${rest.length.toLocaleString("en")} left)`);
  more.addEventListener("click", () => {
    more.remove();
    appendInParts(into, rest, draw);
  });
  into.append(more);
}

/** Draws one tree. Bars are shares of its size. */
class TreeView {
  /**
   * @param {Branch} root
   * @param {number} rows
   */
  constructor(root, rows) {
    this.bytes = Math.max(root.bytes, 1);
    this.open = openWithin(root, rows);
  }

  /** @param {number} bytes */
  sizeCells(bytes) {
    return [element("span", "right", sizeText(bytes)), bar(bytes / this.bytes)];
  }

  /**
   * @param {Entry} entry
   * @param {HTMLElement} name
   */
  entryRow(entry, name) {
    if (entry.bytes === undefined) {
      const look = { "only-in-first": "bad", "only-in-second": "added", "": "dim" }[entry.difference ?? ""];
      return element("div", "row entry", name, element("span", `wide ${look ?? "changed"}`, entry.text));
    }
    const small = entry.histogram ? chart(entry.histogram, 20) : element("span", "");
    const cells = [name, element("span", "dim", entry.text), ...this.sizeCells(entry.bytes), small, remark(entry)];
    return unfolding("entry", cells, (into) => into.append(detail(entry)), false);
  }

  /**
   * @param {Branch} branch
   * @param {number} depth
   */
  rowsOf(branch, depth) {
    const name = (/** @type {string} */ label) => element("span", "name indented", label);
    /** @type {HTMLElement[]} */
    const rows = branch.entries.map((entry) => this.entryRow(entry, name(branch.label)));
    if (branch.children.size > 0) {
      const { label, tensors, bytes, differences, faulty } = branch;
      const cells = [
        name(label.replace(/(?<=.)[./]$/, "")),
        element("span", "dim", tensors > 0 ? counted(tensors, "tensor") : ""),
        ...(tensors > 0 ? this.sizeCells(bytes) : []),
        faulty > 0
          ? element("span", "last bad", `${counted(faulty, "tensor")} not finite`)
          : element("span", "last changed", differences > 0 ? counted(differences, "difference") : ""),
      ];
      const fill = (/** @type {HTMLElement} */ into) => this.fill(into, [...branch.children.values()], depth + 1);
      rows.push(unfolding("branch", cells, fill, this.open.has(branch)));
    }
    for (const row of rows) row.style.setProperty("--depth", `${depth}`);
    return rows;
  }

  /**
   * @param {HTMLElement} into
   * @param {Branch[]} branches
   * @param {number} depth
   */
  fill(into, branches, depth) {
    appendInParts(into, branches, (branch) => this.rowsOf(branch, depth));
  }
}

function drawTree() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const shown = page.entries.filter((entry) => {
    const text = `^${entry.path} ${entry.text}`.toLowerCase();
    return (entry.difference || !onlyDifferences.checked) && words.every((word) => text.includes(word));
  });
  const root = treeOf(shown);
  byId("count").textContent = `${counted(root.tensors, "tensor")}, ${sizeText(root.bytes)}`;
  byId("tree").replaceChildren(shown.length === 0 ? element("p", "dim", "Nothing matches.") : "");
  new TreeView(root, words.length > 0 ? ROWS_FOR_A_SEARCH : ROWS_AT_FIRST).fill(
    byId("tree"),
    [...root.children.values()],
    0,
  );
}

/** @param {Layer} layer */
function layerRow({ path, tensors, changed_tensors, relative_l2 }) {
  const share = typeof relative_l2 === "string" ? 1 : Math.max(1 + Math.log10(relative_l2) / 8, 1e-3);
  const row = element(
    "button",
    "layer",
    element("span", "name", path || "/"),
    element("span", "right dim", `${changed_tensors} of ${tensors} changed`),
    element("span", "right", changed_tensors > 0 ? figureText(relative_l2) : ""),
    bar(changed_tensors > 0 ? share : 0),
  );
  row.addEventListener("click", () => {
    // Anchored and with its dot, layer 1 finds neither 10 nor 11.
    search.value = page.entries.some((entry) => entry.path.startsWith(`${path}.`)) ? `^${path}.` : `^${path}`;
    drawTree();
  });
  return row;
}

document.title = page.title;
byId("title").textContent = page.title;
for (const term of terms(page.facts)) byId("facts").append(term);
if (page.entries.some((entry) => entry.difference)) {
  byId("only").hidden = false;
  byId("layers").hidden = !page.layers?.some((layer) => layer.changed_tensors > 0);
  appendInParts(byId("layer-rows"), page.layers ?? [], layerRow);
}
search.addEventListener("input", drawTree);
onlyDifferences.addEventListener("change", drawTree);
drawTree();
