// The list of signs, which has elements only for the rows in view, and the page's controls.

const ROW_HEIGHT = 96;
const getElement = (id) => document.getElementById(id);
const [list, dialog] = ["list", "rename"].map(getElement);
const form = dialog.querySelector("form");
const plot = new Plot(document.querySelector("canvas"), selectSign);
// Each further view halves the risk that a sign is a false detection.
const getCertainty = ({ original }) => original.confidence * (1 - 0.5 ** original.observation_count) - original.unknown;
const sortedSigns = signs.toSorted((first, second) => getCertainty(first) - getCertainty(second));
// Each entry has a sign and its edit before the change.
const undoStack = [];
let listedSigns = [];
let selectedSign = null;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children); // Strings become text nodes, so a name is never parsed as HTML.
  return element;
}

function createButton(text, title, action) {
  const onclick = (event) => {
    event.stopPropagation();
    action();
  };
  return createElement("button", { title, onclick }, text);
}

function createRow(sign, index) {
  const { name, code, value, confidence, unknown, observation_count, position_error_m, parent_id } = sign.current;
  const title = [name, code !== name && code, value !== null && `value ${value}`].filter(Boolean).join(" · ");
  const state = sign.status !== "unreviewed" ? sign.status : unknown ? "unknown" : `${(100 * confidence).toFixed(1)}%`;
  const identical = findClass(name)?.identical ?? [];
  const facts = [`#${sign.id}`, state, `seen ${observation_count}×`, `±${position_error_m} m`];
  if (parent_id) facts.push(`plate of #${parent_id}`);
  if (identical.length) facts.push(`same drawing as ${identical.join(", ")}`);
  const candidates = sign.candidates.map(([label, probability], rank) => {
    const text = `${Math.round(100 * probability)}% ${data.classes[label].name}`;
    return createButton(text, `${text} (${rank + 1})`, () => chooseCandidate(sign, rank));
  });
  const row = createElement(
    "div",
    { className: `sign ${sign.status}`, role: "listitem", ariaCurrent: sign === selectedSign, onclick: () => selectSign(sign) },
    createElement("div", { className: "crops" }, ...sign.crops.map((src) => createElement("img", { src, alt: "" }))),
    createElement(
      "div",
      { className: "details" },
      createElement("strong", { title }, title),
      createElement("small", { title: facts.join(" · ") }, facts.join(" · ")),
      createElement("div", {}, ...candidates),
    ),
    createElement(
      "div",
      { className: "actions" },
      createButton("Accept", "A", () => editSign(sign, { status: "accepted" })),
      createButton("Rename", "R", () => openRenameDialog(sign)),
      createButton("Reject", "X", () => editSign(sign, { status: "rejected" })),
    ),
  );
  row.style.cssText = `top: ${index * ROW_HEIGHT}px; height: ${ROW_HEIGHT}px; --colour: ${getColour(sign)}`;
  return row;
}

function renderRows() {
  const start = Math.floor(list.scrollTop / ROW_HEIGHT);
  const visibleSigns = listedSigns.slice(start, start + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1);
  getElement("rows").replaceChildren(...visibleSigns.map((sign, offset) => createRow(sign, start + offset)));
}

/** Applies the filters, and selects `preferredSign` if it passes them, or else the first sign. */
function refresh(preferredSign = selectedSign) {
  const terms = getElement("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const status = getElement("status").value;
  listedSigns = plot.signs = sortedSigns.filter((sign) => {
    const { name, code, value, unknown } = sign.current;
    const matchesTerm = (term) =>
      /^#\d+$/.test(term) ? term === `#${sign.id}` : [name, code, value].join(" ").toLowerCase().includes(term);
    return (status === "all" || status === sign.status || (status === "unknown" && unknown)) && terms.every(matchesTerm);
  });
  const reviewedCount = signs.filter((sign) => sign.status !== "unreviewed").length;
  getElement("counts").value = `${listedSigns.length} of ${signs.length} shown, ${reviewedCount} reviewed`;
  getElement("rows").style.height = `${listedSigns.length * ROW_HEIGHT}px`;
  selectSign(listedSigns.includes(preferredSign) ? preferredSign : listedSigns[0]);
}

function selectSign(sign) {
  selectedSign = plot.selected = sign;
  if (sign) {
    const top = listedSigns.indexOf(sign) * ROW_HEIGHT;
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight), top);
    plot.reveal(sign);
  }
  plot.requestDraw();
  renderRows();
}

function moveSelection(step) {
  selectSign(listedSigns[listedSigns.indexOf(selectedSign) + step] ?? selectedSign);
}

function editSign(sign, edit) {
  const { name, value } = sign.current;
  // Accepting a renamed sign keeps its new name.
  if (sign.status === "renamed" && edit.status === "accepted") edit = { status: "renamed", name, value };
  undoStack.push([sign, sign.status === "unreviewed" ? null : { status: sign.status, name, value }]);
  saveEdit(sign, edit);
  refresh(listedSigns[listedSigns.indexOf(sign) + 1] ?? sign);
}

function chooseCandidate(sign, rank) {
  const item = data.classes[sign.candidates[rank]?.[0]];
  if (item) editSign(sign, { status: "renamed", name: item.name, value: sign.current.value });
}

function undoEdit() {
  if (!undoStack.length) return;
  const [sign, edit] = undoStack.pop();
  saveEdit(sign, edit);
  refresh(sign);
}

function openRenameDialog(sign) {
  selectSign(sign);
  form.signName.value = sign.current.name;
  form.signValue.value = sign.current.value ?? "";
  form.onsubmit = () => {
    const value = form.signValue.value ? Number(form.signValue.value.replace(",", ".")) : null;
    editSign(sign, { status: "renamed", name: form.signName.value.trim(), value });
  };
  dialog.showModal();
  form.signName.select();
}

const actionsByKey = new Map([
  ["arrowdown", () => moveSelection(1)],
  ["arrowup", () => moveSelection(-1)],
  ["a", () => selectedSign && editSign(selectedSign, { status: "accepted" })],
  ["x", () => selectedSign && editSign(selectedSign, { status: "rejected" })],
  ["r", () => selectedSign && openRenameDialog(selectedSign)],
  ["u", undoEdit],
  ["/", () => getElement("filter").select()],
  ...[0, 1, 2].map((rank) => [`${rank + 1}`, () => selectedSign && chooseCandidate(selectedSign, rank)]),
]);

document.onkeydown = (event) => {
  if (dialog.open || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Enter") list.focus();
    return;
  }
  const action = actionsByKey.get(event.key.toLowerCase());
  if (!action) return;
  event.preventDefault();
  action();
};
getElement("filter").oninput = getElement("status").onchange = () => refresh();
getElement("cancel").onclick = () => dialog.close();
getElement("export-geojson").onclick = () => download("signs-reviewed.geojson", formatGeoJson());
getElement("export-csv").onclick = () => download("corrections.csv", formatTrainingCsv());
getElement("zoom-in").onclick = () => plot.zoom(2);
getElement("zoom-out").onclick = () => plot.zoom(0.5);
getElement("zoom-all").onclick = () => plot.showAll();
getElement("tiles").onchange = getElement("tile-url").onchange = () => {
  const isEnabled = getElement("tiles").checked;
  getElement("tile-url").hidden = getElement("attribution").hidden = !isEnabled;
  plot.tileUrl = isEnabled ? getElement("tile-url").value : null;
  plot.requestDraw();
};
getElement("class-names").append(...data.classes.map(({ name, code }) => new Option(code ?? "", name)));
list.onscroll = window.onresize = renderRows;
window.onstorage = (event) => {
  loadEdit(event.key);
  refresh();
};

useStorage(() => Object.keys(localStorage).forEach(loadEdit));
refresh();
plot.showAll();
list.focus();
