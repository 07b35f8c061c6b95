// Shows one page of batches at a time, so that the page stays quick however many there are.
// Values only ever become text nodes and titles.
const PAGE = 25;
const element = (id) => document.getElementById(id);
const batches = JSON.parse(element("batch-data").textContent);
const number = (value) => value.toLocaleString("en-US");
let [found, first, texts] = [batches, 0, null];

function cell(row, text, className = "") {
  return Object.assign(row.insertCell(), { textContent: text, className });
}

function show() {
  const body = element("batch-rows");
  body.replaceChildren();
  for (const [source, file, state, id, sha256, remark, arrived, figures] of found.slice(first, first + PAGE)) {
    const row = body.insertRow();
    cell(row, new Date(arrived * 1000).toISOString().slice(0, 19).replace("T", " "));
    cell(row, source);
    cell(row, file, "prose");
    cell(row, state, state);
    for (const figure of figures) cell(row, number(figure), "number");
    for (const hash of [id, sha256]) cell(row, hash, "code").title = hash;
    if (remark) {
      const below = Object.assign(body.insertRow(), { className: "remark" });
      cell(below, "").colSpan = 2;
      cell(below, remark, "prose faint").colSpan = row.cells.length - 2;
    }
  }
  const last = Math.min(first + PAGE, found.length);
  element("shown").textContent = last ? `${number(first + 1)} to ${number(last)} of ${number(found.length)}` : "none";
  element("newer").disabled = first === 0;
  element("older").disabled = last === found.length;
}

element("search").addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  texts ??= batches.map((batch) => batch.slice(0, 6).join("\n").toLowerCase());
  [found, first] = [batches.filter((_, n) => words.every((word) => texts[n].includes(word))), 0];
  show();
});
for (const [id, step] of [["newer", -PAGE], ["older", PAGE]]) {
  element(id).addEventListener("click", () => {
    first += step;
    show();
  });
}
show();
