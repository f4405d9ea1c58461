// Labels for items, each of which is some rows of a table: one shape, or a whole cluster.
"use strict";
(() => {
  const { items, rows, separator, column, name, key, page, classes: given } = embedded.work;
  const byId = (id) => document.getElementById(id);
  const fields = [...document.querySelectorAll("[data-item]")];
  const tiles = fields.length ? [] : [...document.querySelectorAll("[data-cloud]")];
  const KEYS = "1234567890abcdefghijklmnopqrstuvwxyz";
  let current = 0;

  // A browser may forbid storage. The page then still works, but warns before it is left.
  const withStorage = (use) => {
    try {
      return use(localStorage);
    } catch {
      onbeforeunload = () => state.undo.length > 0 || null;
    }
  };
  // Labels are kept by each item's id, so they outlive a page that is written again.
  const kept = withStorage((storage) => JSON.parse(storage.getItem(key))) ?? { labels: {}, classes: [] };
  const labels = items.map(({ id }) => kept.labels[id] ?? "");
  const state = { labels, classes: [...new Set([...given, ...kept.classes, ...labels.filter(Boolean)])], undo: kept.page === page ? kept.undo : [] };

  // `train` refuses two spellings of one class, so a name takes that of the class that it matches.
  const plain = (text) => text.normalize("NFKC").toLowerCase().split(/\s+/).join(" ").replace(/\.+$/, "");
  function asClass(typed) {
    const text = typed.trim().normalize("NFC");
    const known = state.classes.find((other) => plain(other) === plain(text));
    if (text && !known) state.classes.push(text);
    return known ?? text;
  }

  function assign(changes) {
    changes = changes.filter(([at, text]) => text.trim() !== state.labels[at]);
    if (changes.length) state.undo.push(changes.map(([at]) => [at, state.labels[at]]));
    for (const [at, text] of changes) state.labels[at] = asClass(text);
    update();
  }

  function undo() {
    const changes = state.undo.pop() ?? [];
    for (const [at, label] of changes) state.labels[at] = label;
    update();
    if (tiles.length && changes.length) select(changes[0][0]);
  }

  function update() {
    state.classes = state.classes.filter((label) => given.includes(label) || state.labels.includes(label));
    items.forEach(({ id }, at) => (kept.labels[id] = state.labels[at]));
    withStorage((storage) => storage.setItem(key, JSON.stringify({ ...state, labels: kept.labels, page })));
    const done = state.labels.filter(Boolean).length;
    byId("progress").textContent = `${done} of ${items.length} ${tiles.length ? "labelled" : "named"}`;
    byId("undo").disabled = !state.undo.length;
    byId("classes").replaceChildren(...state.classes.map((label) => new Option(label, label)));
    fields.forEach((field, at) => (field.value = state.labels[at]));
    if (tiles.length) updateShapes();
  }

  const guessed = () => items.flatMap(({ guess }, at) => (guess && !state.labels[at] ? [[at, guess]] : []));
  const shown = (at) => state.labels[at] || items[at].guess || "";

  function updateShapes() {
    tiles.forEach((tile, at) => {
      const caption = tile.querySelector("[data-label]");
      caption.textContent = shown(at);
      caption.className = state.labels[at] ? "given" : "guess";
    });
    byId("label").value = shown(current);
    byId("accept").hidden = !guessed().length;
    byId("keys").replaceChildren(
      ...state.classes.map((label, at) => {
        const button = document.createElement("button");
        if (KEYS[at]) button.appendChild(document.createElement("kbd")).append(KEYS[at]);
        button.append(label);
        button.onclick = () => labelAndGoOn(label);
        return button;
      }),
    );
  }

  function select(at) {
    const tile = tiles[Math.max(0, Math.min(tiles.length - 1, at))];
    tile.click();
    tile.focus();
  }

  function labelAndGoOn(text) {
    assign([[current, text]]);
    select(current + 1);
    if (!state.classes.length) byId("label").focus();
  }

  // As utils/csv.py, a spreadsheet must not take a name for a formula.
  const asText = (label) => (/^(?![-+]?[\d.]+$)[-+=@]/.test(label) ? `'${label}` : label);
  const quoted = (cell) => (/["\r\n]/.test(cell) || cell.includes(separator) ? `"${cell.replaceAll('"', '""')}"` : cell);

  function save() {
    const filled = rows.map((row) => (Array.isArray(row) ? [...row] : row));
    items.forEach((item, at) => item.rows.forEach((row) => (filled[row][column] = asText(state.labels[at]))));
    const lines = filled.map((row) => (Array.isArray(row) ? `${Array.from(row, (cell) => quoted(cell ?? "")).join(separator)}\n` : row));
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
    link.download = name;
    link.click();
  }

  function onKey(event) {
    if (event.target.matches("input") || event.altKey) return;
    const pressed = event.key.toLowerCase();
    let action;
    if (event.ctrlKey || event.metaKey) action = { z: undo, s: save }[pressed];
    else if (tiles.length && !event.defaultPrevented) {
      const label = pressed.length === 1 && state.classes[KEYS.indexOf(pressed)];
      const [back, forward, clear] = [() => select(current - 1), () => select(current + 1), () => assign([[current, ""]])];
      const type = () => (byId("label").focus(), byId("label").select());
      const accept = () => (shown(current) ? labelAndGoOn(shown(current)) : type());
      const enter = event.target.matches("button:not(.tile)") ? undefined : accept;
      const actions = { arrowleft: back, arrowup: back, arrowright: forward, arrowdown: forward, delete: clear, backspace: clear, enter, "/": type };
      action = label ? () => labelAndGoOn(label) : actions[pressed];
    }
    if (action) event.preventDefault(), action();
  }

  addEventListener("keydown", onKey);
  byId("undo").onclick = undo;
  byId("save").onclick = save;
  fields.forEach((field, at) => (field.onchange = () => assign([[at, field.value]])));
  tiles.forEach((tile, at) => tile.addEventListener("click", () => ((current = at), (byId("label").value = shown(at)))));
  if (tiles.length) {
    const field = byId("label");
    byId("accept").onclick = () => assign(guessed());
    // Only what was typed counts on leaving the field, as it also holds the model's guess.
    let isTyped = false;
    field.oninput = () => (isTyped = true);
    field.onblur = () => {
      if (isTyped) assign([[current, field.value]]);
      isTyped = false;
    };
    field.onkeydown = (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      event.stopPropagation();
      isTyped = false;
      if (event.key === "Enter") labelAndGoOn(field.value);
      else select(current);
    };
  }
  update();
  if (tiles.length) {
    select(Math.max(0, state.labels.indexOf("")));
    if (!state.classes.length) byId("label").focus();
  }
})();
