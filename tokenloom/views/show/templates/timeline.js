// Draws a timeline's chart, and ties it to the list of tokens. A "row" is an index into that list.
// Times are the wall clock's, handled as if in UTC. Users' text only ever becomes a text node.
const MINUTE = 60e3, HOUR = 60 * MINUTE, DAY = 24 * HOUR, YEAR = 365.25 * DAY;
const MARGIN = 6; // pixels at each end of a time axis
const OPEN_ROWS = 48; // a period's smallest lanes start open, up to this many codes in all
const byId = (id) => document.getElementById(id);
const stamp = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("axis").namespaceURI, tag), attributes, children);

function button(attributes, onclick, ...children) {
  return Object.assign(html("button", attributes, ...children), { onclick });
}

function replace(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
}

// Round times between two others, as [time, label, second label], for an axis of this width.
function ticks(from, to, width) {
  const least = (to - from) / Math.max(width / 90, 2), found = [];
  const steps = [1, 2, 5, 15, 30, 60, 180, 360, 720, 1440, 2880, 5760, 10080, 20160];
  const step = steps.find((minutes) => minutes * MINUTE >= least) * MINUTE;
  if (step) {
    for (let time = Math.ceil(from / step) * step; time <= to; time += step) {
      const [day, clock] = stamp(time).split(" ");
      const isNewDay = !found.length || time % DAY === 0;
      found.push(step < DAY ? [time, clock, isNewDay ? day : ""] : [time, day, ""]);
    }
    return found;
  }
  const months = [1, 3, 6, 12, 24, 60, 120, 240, 1200].find((n) => (n * YEAR) / 12 >= least) ?? 24e3;
  const year = new Date(from).getUTCFullYear();
  for (let month = Math.floor((year * 12) / months) * months; ; month += months) {
    const time = new Date(0).setUTCFullYear(0, month);
    if (time > to) return found;
    if (time >= from) found.push([time, stamp(time).slice(0, months < 12 ? 7 : 4), ""]);
  }
}

function chart({ first, last, end, death, series, seriesOfRows, subwords, times, values }) {
  const list = byId("tokens"), listed = [...list.querySelectorAll("tr")];
  const kinds = listed.map((tr) => tr.className), allRows = [...listed.keys()];
  const cell = (row, column) => listed[row].cells[column].textContent;
  const predictions = allRows.filter((row) => kinds[row] === "prediction");
  const tokens = allRows.filter((row) => kinds[row] !== "prediction");
  const whole = last > first ? [first, last + 1] : [first - HOUR / 2, first + HOUR / 2];
  let [from, to] = whole, width = 0, chosen = null;

  const isWhole = () => from === whole[0] && to === whole[1];
  // What is dated at a birth is in the whole record, at its left edge.
  const within = (rows) =>
    isWhole() ? rows : rows.filter((row) => times[row] >= from && times[row] < to);
  const scale = (start, stop, pixels) => (time) =>
    MARGIN + (Math.max(time - start, 0) / (stop - start)) * (pixels - 2 * MARGIN);
  const x = (time) => scale(from, to, width)(time);

  for (const each of series) {
    Object.assign(each, { rows: [], words: fold(`${each.lane} ${each.code || each.name} ${each.description}`) });
  }
  seriesOfRows.forEach((number, row) => series[number]?.rows.push(row));
  const label = (each) => each.description || each.name;
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const lanes = [...new Set(series.map((each) => each.lane))].map((name) => ({ name, series: [] }));
  const laneNamed = new Map(lanes.map((lane) => [lane.name, lane]));
  for (const each of series) laneNamed.get(each.lane).series.push(each);
  const leads = (lane) => !lane.series[0].code; // predictions and notes
  lanes.sort((a, b) => leads(b) - leads(a));
  for (const lane of lanes) lane.series.sort((a, b) => order(label(a), label(b)));

  // The list.

  function reveal(row) {
    chosen?.classList.remove("chosen");
    const tr = (chosen = listed[row]);
    tr.classList.add("chosen");
    // Batches have only an estimated height until they come on screen, so one scroll may miss.
    const scroll = (tries) => {
      if (chosen !== tr) return;
      list.scrollTop += tr.getBoundingClientRect().top - list.getBoundingClientRect().top - 90;
      if (tries) requestAnimationFrame(() => scroll(tries - 1));
    };
    scroll(5);
  }

  function read(row) {
    reveal(row);
    list.scrollIntoView({ block: "nearest" });
  }

  const reading = (row) => cell(row, 2) || cell(row, 3);
  const detail = (row) => (series[seriesOfRows[row]].code ? reading(row) : cell(row, 1));
  const bin = (row) => (kinds[row] === "unknown" ? "UNK" : cell(row, 3) && `bin ${cell(row, 3)}`);
  const tell = (row) => [stamp(times[row]), detail(row), bin(row)].filter(Boolean).join(" · ");

  // The chart.

  // One path for each colour, with at most one shape on a pixel.
  function marks(rows, shape) {
    const shapes = new Map();
    for (const row of rows) {
      if (!shapes.has(kinds[row])) shapes.set(kinds[row], new Set());
      shapes.get(kinds[row]).add(shape(Math.round(x(times[row])), row));
    }
    return [...shapes].map(([kind, own]) => svg("path", { class: kind, d: [...own].join("") }));
  }

  // Makes a drawing name the mark nearest to the pointer, and show it in the list on a click.
  function pointable(drawing, rows) {
    const nearest = (event) => {
      const at = event.clientX - drawing.getBoundingClientRect().left;
      const away = (row) => Math.abs(x(times[row]) - at);
      return rows.reduce((best, row) => (away(row) <= away(best) ? row : best));
    };
    if (!rows.length) return drawing;
    const title = drawing.appendChild(svg("title"));
    drawing.onpointermove = (event) => {
      const row = nearest(event);
      title.textContent = `${label(series[seriesOfRows[row]])}\n${tell(row)}`;
    };
    drawing.onclick = (event) => read(nearest(event));
    return drawing;
  }

  // A mark's height on its strip is its bin, so that colour is not the only sign of that.
  function strip(rows, byBin) {
    const shape = (at, row) => {
      const shade = byBin && /^shade(\d)/.exec(kinds[row]);
      return shade ? `M${at} ${15 - 3 * shade[1]}v5` : `M${at} 5v12`;
    };
    const attributes = { class: byBin ? "strip" : "strip merged", height: 22, "aria-hidden": true };
    return pointable(svg("svg", attributes, ...marks(rows, shape)), rows);
  }

  function plot(each, rows) {
    const valued = rows.filter((row) => values[row] !== null), height = 130;
    if (!valued.length) return [];
    const sorted = valued.map((row) => values[row]).sort((a, b) => a - b);
    const low = sorted[0], high = sorted.at(-1);
    const y = (value) => Math.round(height - 10 - (high > low ? (value - low) / (high - low) : 0.5) * (height - 28));
    const guides = [...new Set([low, high])].flatMap((value) => [
      svg("line", { x1: 0, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: -4, y: y(value) + 3, "text-anchor": "end" }, String(value)),
    ]);
    const points = new Set(valued.map((row) => `${Math.round(x(times[row]))},${y(values[row])}`));
    const cuts = new Set(within(predictions).map((row) => `M${Math.round(x(times[row]))} 0v${height}`));
    const drawing = svg(
      "svg",
      { class: "plot", height, role: "img", "aria-label": `${label(each)}, from ${low} to ${high}` },
      ...guides,
      svg("path", { class: "cut", d: [...cuts].join("") }),
      svg("polyline", { points: [...points].join(" ") }),
      ...marks(valued, (at, row) => `M${at} ${y(values[row])}h0`),
    );
    return [pointable(drawing, valued)];
  }

  // A followed code: its values through the period, and each of its tokens, the latest first.
  function followed(each, rows) {
    const link = (row) => button({ class: "link" }, () => read(row), tell(row));
    const name = html("p", {}, html("code", {}, each.code || each.name), " ", html("bdi", {}, each.description));
    const final = each.rows.at(-1), valued = each.rows.findLast(reading) ?? final;
    const latest = html("p", { class: "latest" }, "Last in the record: ", link(valued));
    if (valued !== final) latest.append(html("br"), "Later, with no value: ", link(final));
    const items = html("ol"), all = html("details", {}, html("summary", {}, `${count(rows.length, "time")} in this period`), items);
    all.ontoggle = () => replace(items, all.open ? rows.map((row) => html("li", {}, link(row))).reverse() : []);
    return html("div", { class: "followed" }, ...plot(each, rows), name, latest, all);
  }

  function seriesRow(each, rows, name) {
    const toggle = () => {
      each.isFollowed = !each.isFollowed;
      const next = seriesRow(each, rows, name);
      element.replaceWith(next);
      next.firstChild.focus();
    };
    const attributes = { "aria-expanded": Boolean(each.isFollowed), title: `${each.code} ${each.description}`.trim(), dir: "auto" };
    const valued = rows.findLast(reading), latest = valued === undefined ? "" : reading(valued);
    const element = html(
      "div",
      { class: "row code" },
      button(attributes, toggle, ...name),
      strip(rows, true),
      html("small", { class: "last", title: latest }, latest),
      ...(each.isFollowed ? [followed(each, rows)] : []),
    );
    return element;
  }

  function laneRows(lane) {
    const words = fold(byId("find").value).split(/\s+/).filter(Boolean);
    const found = lane.series.filter((each) => words.every((word) => each.words.includes(word)));
    const present = words.length ? found : found.filter((each) => each.inPeriod.length);
    const isOpen = (lane.isOpen ?? lane.fits) || words.length > 0;
    const listedCodes = new Set(isOpen ? present : []);
    const shown = lane.series.filter((each) => each.isFollowed || listedCodes.has(each));
    if (!present.length && !shown.length) return [];
    if (lane.series.length === 1 && !leads(lane)) {
      const [only] = lane.series, name = [html("b", {}, lane.name), " ", label(only)];
      return [html("div", { class: "lane" }, seriesRow(only, only.inPeriod, name))];
    }

    const toggle = () => {
      lane.isOpen = !isOpen;
      const [next] = laneRows(lane);
      element.replaceWith(next);
      next.querySelector("button").focus();
    };
    const heading = button({ "aria-expanded": isOpen }, toggle, lane.name, " ", html("small", {}, String(present.length)));
    const merged = isOpen ? [] : [strip(present.flatMap((each) => each.inPeriod), false)];
    const element = html("div", { class: "lane" }, html("div", { class: "row heading" }, heading, ...merged));
    // Codes that share a description, as a procedure's start and end do, show their names too.
    const uses = new Map();
    for (const each of lane.series) uses.set(label(each), uses.has(label(each)));
    for (const each of shown) {
      const name = uses.get(label(each)) && each.description ? `${each.name} ${each.description}` : label(each);
      element.append(seriesRow(each, each.inPeriod, [name]));
    }
    return [element];
  }

  function drawLanes() {
    const drawn = lanes.flatMap(laneRows);
    const nothing = byId("find").value.trim() ? "No code matches." : "Nothing was recorded in this period.";
    replace(byId("lanes"), drawn.length ? drawn : [html("p", { class: "note" }, nothing)]);
  }

  function axis(start, stop, pixels, top) {
    const at = scale(start, stop, pixels);
    return ticks(start, stop, pixels).flatMap(([time, ...labels]) => {
      const left = Math.min(Math.max(at(time), 28), pixels - 28);
      const text = (label, n) => svg("text", { x: left, y: top + 14 + 11 * n, "text-anchor": "middle" }, label);
      return [svg("path", { class: "tick", d: `M${at(time)} ${top}v4` }), ...labels.map(text)];
    });
  }

  const overview = byId("overview");

  function drawOverview(start, stop) {
    const pixels = overview.clientWidth, at = scale(...whole, pixels), bars = new Map();
    for (const row of tokens) {
      const left = 3 * Math.round(at(times[row]) / 3);
      bars.set(left, (bars.get(left) ?? 0) + 1);
    }
    const most = Math.max(...bars.values());
    const bar = ([left, n]) => `M${left} 40v${-Math.ceil(30 * Math.sqrt(n / most))}`;
    const lines = (rows, height) => [...new Set(rows.map((row) => `M${Math.round(at(times[row]))} 0v${height}`))].join("");
    overview.replaceChildren(
      svg("path", { class: "bars", d: [...bars].map(bar).join("") }),
      svg("rect", { x: at(start) - 1, width: Math.max(at(stop) - at(start), 0) + 2, y: 1, height: 39 }),
      svg("path", { class: "prediction", d: lines(predictions, 8) }),
      svg("path", { class: "death", d: lines(death === null ? [] : [death], 40) }),
      ...axis(...whole, pixels, 40),
    );
  }

  function draw() {
    width = byId("axis").clientWidth;
    drawOverview(from, to);
    byId("axis").replaceChildren(...axis(from, to, width, 0));
    const total = within(tokens).reduce((sum, row) => sum + 1 + (subwords[row] ?? 0), 0);
    byId("period").value = `${stamp(from)} to ${stamp(to)}: ${count(total, "token")}`;
    for (const each of series) each.inPeriod = within(each.rows);
    const size = (lane) => lane.series.filter((each) => each.inPeriod.length).length;
    let room = OPEN_ROWS;
    for (const lane of [...lanes].sort((a, b) => size(a) - size(b))) lane.fits = (room -= size(lane)) >= 0;
    drawLanes();
  }

  // Choosing a period.

  function show(start, stop, isTyped = false) {
    [from, to] = [start, stop];
    if (!isTyped) {
      const isDay = from % DAY === 0 && to - from === DAY, isHour = from % HOUR === 0 && to - from === HOUR;
      byId("day").value = isDay || isHour ? stamp(from).slice(0, 10) : "";
      byId("hour").value = isHour ? new Date(from).getUTCHours() : "";
    }
    draw();
    const row = isWhole() ? 0 : times.findIndex((time) => time >= from);
    reveal(row < 0 ? times.length - 1 : row);
  }

  function around(middle, length) {
    if (length >= whole[1] - whole[0]) return show(...whole);
    const half = Math.max(length, MINUTE) / 2;
    const centre = Math.min(Math.max(middle, whole[0] + half), whole[1] - half);
    show(Math.round(centre - half), Math.round(centre + half));
  }

  // Moves by one period, or by as many as it takes to reach a token.
  function move(sign) {
    const length = to - from;
    const beyond = sign > 0 ? times.find((time) => time >= to) : times.findLast((time) => time < from && time >= first);
    if (beyond === undefined) return;
    const start = from + Math.floor((beyond - from) / length) * length;
    show(start, start + length);
  }

  function showTyped() {
    const hour = byId("hour").value;
    if (hour && !byId("day").value) byId("day").value = stamp(Math.min(to - 1, end)).slice(0, 10);
    const day = byId("day").valueAsNumber;
    if (!Number.isNaN(day)) show(day + hour * HOUR, day + (hour ? (+hour + 1) * HOUR : DAY), true);
  }

  const actions = {
    whole: () => show(...whole),
    lastDay: () => show(end + 1 - DAY, end + 1),
    lastHour: () => show(end + 1 - HOUR, end + 1),
    earlier: () => move(-1),
    later: () => move(1),
    zoomIn: () => around((from + to) / 2, (to - from) / 3),
    zoomOut: () => around((from + to) / 2, (to - from) * 3),
  };
  for (const each of document.querySelectorAll("[data-do]")) each.onclick = actions[each.dataset.do];
  Object.assign(byId("day"), { min: stamp(first).slice(0, 10), max: stamp(last).slice(0, 10) });
  byId("day").onchange = byId("hour").onchange = showTyped;
  byId("find").oninput = drawLanes;
  if (death !== null) {
    byId("death").onclick = () => {
      show(times[death] + 1 - DAY, times[death] + 1);
      read(death);
    };
  }
  list.onclick = ({ target }) => {
    if (!target.dataset.day) return;
    const start = Date.parse(target.dataset.day);
    show(start, start + DAY);
    byId("chart").scrollIntoView({ block: "nearest" });
  };
  // The browser's own End stops short, since the list grows as it is laid out.
  list.onkeydown = (event) => {
    if (event.key !== "End") return;
    event.preventDefault();
    reveal(listed.length - 1);
  };
  overview.onkeydown = (event) => {
    const keys = { ArrowLeft: "earlier", ArrowRight: "later", "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", Home: "whole", End: "lastHour" };
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[keys[event.key]]();
  };
  overview.onpointerdown = (down) => {
    const timeAt = ({ clientX }) => {
      const share = (clientX - overview.getBoundingClientRect().left - MARGIN) / (overview.clientWidth - 2 * MARGIN);
      return whole[0] + Math.min(Math.max(share, 0), 1) * (whole[1] - whole[0]);
    };
    const dragged = (event) => [timeAt(down), timeAt(event)].sort((a, b) => a - b);
    overview.setPointerCapture(down.pointerId);
    overview.onpointermove = (event) => drawOverview(...dragged(event));
    overview.onlostpointercapture = () => {
      overview.onpointermove = overview.onpointerup = null;
      drawOverview(from, to);
    };
    overview.onpointerup = (up) => {
      const [start, stop] = dragged(up);
      if (Math.abs(up.clientX - down.clientX) > 4) around((start + stop) / 2, stop - start);
      else around(start, (to - from) / (isWhole() ? 10 : 1));
    };
  };

  byId("chart").hidden = false;
  draw();
  addEventListener("resize", () => byId("axis").clientWidth !== width && draw());
}

if (byId("data")) chart(JSON.parse(byId("data").textContent));
