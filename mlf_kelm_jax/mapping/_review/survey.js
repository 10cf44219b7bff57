// The signs, the user's edits of them, and the exports.

const data = JSON.parse(document.getElementById("data").textContent);
const storagePrefix = `mlf-kelm-review:${data.key}:`;
const normaliseName = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_]+/g, " ");
const classesByKey = new Map([
  ...data.classes.flatMap((item) => [item.code ?? item.name, item.name].map((key) => [normaliseName(key), item])),
  ...data.classes.map((item) => [item.name, item]),
]);
const findClass = (name) => classesByKey.get(name) ?? classesByKey.get(normaliseName(name));
const COLOURS = { unknown: "#e8890c", unreviewed: "#1c6fd1", accepted: "#2b9348", renamed: "#7b3fc4", rejected: "#98a1aa" };

// `original` has the columns of signs.csv, and `current` has them after the sign's edit.
const signs = data.signs.map(([cells, cropCount, candidates]) => {
  const original = Object.fromEntries(data.columns.map((column, index) => [column, cells[index]]));
  const crops = Array.from({ length: cropCount }, (_, index) => `crops/${original.id}-${index + 1}.jpg`);
  return { id: original.id, original, current: original, status: "unreviewed", crops, candidates };
});

function getColour(sign) {
  return COLOURS[sign.status === "unreviewed" && sign.current.unknown ? "unknown" : sign.status];
}

/** Applies an edit, which is null or has a status and, for "renamed", a name and a value. */
function applyEdit(sign, edit) {
  sign.status = edit?.status ?? "unreviewed";
  sign.current = sign.original;
  if (sign.status !== "accepted" && sign.status !== "renamed") return;
  const { name, value: enteredValue } = sign.status === "renamed" ? edit : sign.original;
  const item = findClass(name);
  const value = item && !item.takesValue ? item.value : enteredValue;
  const tag = value !== null && item?.valueTag ? item.valueTag.replace(data.placeholderValue, value) : item?.tag;
  const corrections = { name: item?.name ?? name, code: item?.code ?? null, value, traffic_sign: tag ?? null };
  const isUnchanged = sign.status === "accepted" && !sign.original.unknown;
  sign.current = { ...sign.original, ...(isUnchanged ? {} : corrections), confidence: 1, unknown: false };
}

/** Each edit has its own key, so that two tabs of the page do not overwrite each other's. */
function saveEdit(sign, edit) {
  applyEdit(sign, edit);
  useStorage(() => {
    if (edit) localStorage.setItem(storagePrefix + sign.id, JSON.stringify(edit));
    else localStorage.removeItem(storagePrefix + sign.id);
  });
}

function loadEdit(key) {
  const sign = key?.startsWith(storagePrefix) && signs[key.slice(storagePrefix.length) - 1];
  if (sign) applyEdit(sign, JSON.parse(localStorage.getItem(key)));
}

function useStorage(action) {
  try {
    action();
  } catch (error) {
    showAlert(`The browser's storage failed (${error.name}). Export your edits before you close this page.`);
  }
}

function showAlert(message) {
  Object.assign(document.getElementById("alert"), { textContent: message, hidden: false });
}

function formatGeoJson() {
  const features = signs.filter((sign) => sign.status !== "rejected").map((sign) => {
    const { latitude, longitude, ...properties } = sign.current;
    if (signs[properties.parent_id - 1]?.status === "rejected") properties.parent_id = null;
    const geometry = { type: "Point", coordinates: [longitude, latitude] };
    return { type: "Feature", id: sign.id, geometry, properties: { ...properties, review: sign.status } };
  });
  return JSON.stringify({ type: "FeatureCollection", features });
}

/** Returns one row per crop of each confirmed sign. With `folder`, `add` finds the crops wherever the file is saved. */
function formatTrainingCsv() {
  const directory = decodeURIComponent(new URL(".", location).pathname).replace(/^\/(?=[A-Za-z]:)/, "");
  const folder = location.protocol === "file:" ? (location.host ? `//${location.host}` : "") + directory : "";
  const rows = signs
    .filter((sign) => sign.status === "accepted" || sign.status === "renamed")
    .flatMap((sign) => sign.crops.map((path) => [path, sign.current.name, `${data.key}-${sign.id}`, folder]));
  // The apostrophe keeps a spreadsheet from evaluating a name as a formula, and `add` removes it.
  const formatCell = (text) => `"${text.replace(/^(?= *[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  return ["path,name,group,folder", ...rows.map((cells) => cells.map(formatCell).join(",")), ""].join("\n");
}

function download(fileName, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
