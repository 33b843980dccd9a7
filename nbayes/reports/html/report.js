"use strict";

// Inside Airflow's iframe, follow Airflow's theme. Elsewhere, the system's theme applies.
function syncHostTheme() {
  const host = window.frameElement?.ownerDocument.documentElement;
  if (!host) return;
  const copyTheme = () => (document.documentElement.className = host.classList.contains("dark") ? "dark" : "light");
  new MutationObserver(copyTheme).observe(host, { attributeFilter: ["class"] });
  copyTheme();
}

function formatAge(minutes) {
  const formatter = new Intl.RelativeTimeFormat("en");
  if (minutes < 1) return "just now";
  if (minutes < 90) return formatter.format(-Math.round(minutes), "minute");
  if (minutes < 36 * 60) return formatter.format(-Math.round(minutes / 60), "hour");
  return formatter.format(-Math.round(minutes / 1440), "day");
}

function showRelativeTime(time) {
  time.title = time.textContent;
  time.textContent = formatAge((Date.now() - Date.parse(time.dateTime)) / 60000);
}

const formatNumber = (value) => value?.toLocaleString("en") ?? "–";
const formatPercent = (fraction) => (fraction == null ? "–" : `${Math.round(100 * fraction)}%`);
const getById = (id) => document.getElementById(id);

// A string in `children` becomes text, never markup.
function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

const createRow = (...cells) => createElement("tr", "", ...cells);
const createNumberCell = (text) => createElement("td", "number", text);
const createTermChips = (terms) => terms.flatMap((term) => [createElement("bdi", "term", term), " "]);

// Return how closely `query` matches a class's `label` or `terms`: 0 is exact, and Infinity is no match.
function getMatchRank(query, label, terms) {
  const lowerQuery = query.toLowerCase();
  const lowerLabel = label.toLowerCase();
  if (!lowerLabel.includes(lowerQuery)) {
    return terms.some((term) => term.toLowerCase().includes(lowerQuery)) ? 6 : Infinity;
  }
  const lastLevel = lowerLabel.split(/[/>|:]/).at(-1).trim();
  const words = ` ${lowerLabel.replace(/[^\p{L}\p{N}]+/gu, " ")} `;
  return [
    label === query,
    lowerLabel === lowerQuery,
    lastLevel === lowerQuery,
    words.includes(` ${lowerQuery} `),
    words.includes(` ${lowerQuery}`),
    true,
  ].indexOf(true);
}

// Add pagination, search and sorting to the table in `section`.
// Each item has `values`, a sort key for each column with the label first; `terms`; and `render`, which returns its row.
function setUpTable(section, items) {
  const body = section.querySelector("tbody");
  const searchInput = section.querySelector("input");
  const [status, moreButton] = section.querySelector("footer").children;
  let limit = Number(section.dataset.rows);

  function renderRows() {
    const query = searchInput?.value.trim();
    const ranks = new Map(items.map((item) => [item, query ? getMatchRank(query, item.values[0], item.terms) : 0]));
    const matches = items.filter((item) => ranks.get(item) < Infinity).sort((a, b) => ranks.get(a) - ranks.get(b));
    body.replaceChildren(...matches.slice(0, limit).map((item) => item.render()));
    moreButton.hidden = matches.length <= limit;
    const total = formatNumber(matches.length);
    if (moreButton.hidden) status.textContent = query ? `${total} found` : "";
    else status.textContent = `${formatNumber(limit)} of ${total}`;
  }

  function sortByColumn(heading, order) {
    const sign = order === "ascending" ? 1 : -1;
    const compare = (a, b) => (a == null) - (b == null) || sign * (a?.localeCompare?.(b) ?? a - b);
    items.sort((a, b) => compare(a.values[heading.cellIndex], b.values[heading.cellIndex]));
    for (const cell of heading.parentElement.cells) cell.ariaSort = null;
    heading.ariaSort = order;
  }

  for (const button of section.querySelectorAll("th button")) {
    const heading = button.parentElement;
    if (heading.ariaSort) sortByColumn(heading, heading.ariaSort);
    button.onclick = () => {
      sortByColumn(heading, heading.ariaSort === "ascending" ? "descending" : "ascending");
      renderRows();
    };
  }
  searchInput?.addEventListener("input", renderRows);
  moreButton.onclick = () => {
    limit += 100;
    renderRows();
    if (moreButton.hidden) Object.assign(body, { tabIndex: -1 }).focus({ preventScroll: true });
  };
  renderRows();
}

function formatF1Change(before, after, change) {
  if (!before.length) return "new";
  if (!after.length) return "gone";
  if (change == null) return "–";
  const points = Math.round(100 * change);
  return points > 0 ? `+${points}` : `${points}`.replace("-", "−");
}

// The argument is the result of `build_class_data` in class_data.py.
function setUpClassTables({ classes, baseline }) {
  const classesByLabel = new Map(classes.map((entry) => [entry[0], entry]));
  const dialog = getById("class");

  function createClassLink(label) {
    const name = createElement("bdi", "", label.length > 300 ? `${label.slice(0, 150)}…${label.slice(-150)}` : label);
    if (!classesByLabel.has(label)) return name;
    const onclick = () => openClassDialog(...classesByLabel.get(label));
    return Object.assign(createElement("button", "class-link", name), { onclick });
  }

  const createLabelCell = (label) => createElement("td", "label", createClassLink(label));
  const createConfusionRow = ([label, count]) =>
    createRow(createElement("td", "", createClassLink(label)), createNumberCell(formatNumber(count)));

  function openClassDialog(label, rowCount, terms, details) {
    const [support, precision, recall] = details?.scores ?? [];
    getById("class-name").textContent = label;
    getById("class-metrics").textContent =
      `It has ${formatNumber(rowCount)} rows. ` +
      (support
        ? `Of the ${formatNumber(support)} that were held out, the model found ${formatPercent(recall)} (its recall). ` +
          `Of the rows that it gave this class, ${formatPercent(precision)} were right (its precision).`
        : "None was held out, so it has no precision or recall.");
    getById("class-terms").replaceChildren(...(terms.length ? createTermChips(terms) : ["None."]));
    for (const direction of ["for", "from"]) {
      const placeholder = createRow(createElement("td", "secondary", "No other class."));
      getById(`class-${direction}`).replaceChildren(...(details?.[direction]?.map(createConfusionRow) ?? [placeholder]));
    }
    drawPrecisionRecallCurve(details?.curve ?? []);
    if (!dialog.open) dialog.showModal();
    getById("close").focus();
  }

  function createClassItem([label, rowCount, terms, details]) {
    const [support, precision, recall, f1] = details?.scores ?? [0, null, null, null];
    const render = () => {
      const bar = getById("bar").content.firstElementChild.cloneNode(true);
      bar.classList.toggle("muted", support < 5);
      bar.lastElementChild.setAttribute("width", `${100 * f1}%`);
      return createRow(
        createLabelCell(label),
        ...[rowCount, support].map(formatNumber).map(createNumberCell),
        ...[precision, recall, f1].map(formatPercent).map(createNumberCell),
        createElement("td", "meter", support ? bar : ""),
        createElement("td", "terms", ...createTermChips(terms.slice(0, 5))),
      );
    };
    return { values: [label, rowCount, support, precision, recall, f1], terms, render };
  }

  // `before` and `after` are [row count, support, precision, recall, F1], or empty if that version lacks the class.
  function createComparisonItem(label, before, after) {
    const changes = [0, 1, 2, 3, 4].map((index) =>
      before[index] == null || after[index] == null ? null : after[index] - before[index],
    );
    const f1Change = changes.pop();
    const render = () => {
      const cells = [formatNumber, formatNumber, formatPercent, formatPercent].map(
        (format, index) => `${format(before[index])} → ${format(after[index])}`,
      );
      cells.push(formatF1Change(before, after, f1Change));
      return createRow(createLabelCell(label), ...cells.map(createNumberCell));
    };
    // An added or removed class sorts below every change in F1.
    return { values: [label, ...changes, before.length && after.length ? f1Change : -2], terms: [], render };
  }

  getById("close").onclick = () => dialog.close();
  setUpTable(getById("classes"), classes.map(createClassItem));
  if (!baseline) return;
  const before = new Map(baseline.map(([label, rowCount, scores]) => [label, [rowCount, ...(scores ?? [0])]]));
  const after = new Map(classes.map(([label, rowCount, , details]) => [label, [rowCount, ...(details?.scores ?? [0])]]));
  const labels = [...new Set([...after.keys(), ...before.keys()])];
  const items = labels.map((label) => createComparisonItem(label, before.get(label) ?? [], after.get(label) ?? []));
  setUpTable(getById("comparison"), items);
}

// Each point of `curve` is [minimum probability, precision, recall].
function drawPrecisionRecallCurve(curve) {
  const section = getById("class-curve");
  const coordinates = curve.map(([, precision, recall]) => [100 * recall, 100 - 100 * precision]);
  const markers = coordinates.map(([x, y]) => {
    const marker = getById("point").content.querySelector("svg svg").cloneNode(true);
    marker.setAttribute("x", `${x}%`);
    marker.setAttribute("y", `${y}%`);
    return marker;
  });
  const rows = curve.map(([minProbability, ...scores]) =>
    createRow(createElement("td", "", `${minProbability}`), ...scores.map(formatPercent).map(createNumberCell)),
  );
  section.hidden = !curve.length;
  section.querySelector("polyline").setAttribute("points", coordinates.join(" "));
  getById("class-points").replaceChildren(...markers);
  section.querySelector("tbody").replaceChildren(...rows);
}

function setUpPredictionForm(form) {
  const result = getById("prediction-result");
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.querySelector("button").click();
  });
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (result.ariaBusy === "true") return;
    result.ariaBusy = true; // Disabling the button would drop the keyboard focus.
    try {
      const values = [...form.querySelectorAll("input, textarea")].map((field) => field.value);
      const response = await fetch(form.dataset.url, { method: "POST", body: JSON.stringify(values) });
      if (response.ok) result.innerHTML = await response.text(); // escaped by the server's template
      else if (response.status === 401) result.textContent = "Your login has expired. Reload the page.";
      else result.textContent = await response.text();
    } catch {
      result.textContent = "The server can't be reached.";
    }
    result.ariaBusy = false;
  };
}

syncHostTheme();
addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll("time").forEach(showRelativeTime);
  for (const section of document.querySelectorAll(".paginated")) {
    setUpTable(section, [...section.querySelector("tbody").rows].map((row) => ({ render: () => row })));
  }
  if (getById("class-data")) setUpClassTables(JSON.parse(getById("class-data").textContent));
  document.querySelectorAll("form").forEach(setUpPredictionForm);
});
