const element = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const layer = () => element("layers").elements.layer.value;
const [canvas, left, bottom, mostRows] = [element("map"), 76, 24, 192];

// Where ranks outnumber rows, a row shows the worst of several, so that no straggler is averaged away.
const perRow = Math.ceil(heat.ranks.length / mostRows);
const rows = Math.ceil(heat.ranks.length / perRow);
const rowHeight = Math.max(3, Math.min(26, Math.floor(420 / rows)));
const columns = heat.fault[0].length;

/** The highest percentage in a cell, and the rank that has it. */
function worst(values, row, column) {
  let index = row * perRow;
  for (let other = index; other < Math.min((row + 1) * perRow, values.length); other++) {
    if (values[other][column] > values[index][column]) index = other;
  }
  return { rank: heat.ranks[index], percent: values[index][column] };
}

function time(seconds) {
  const [scale, unit] = heat.start + heat.seconds < 1 ? [1e3, "ms"] : [1, "s"];
  const decimals = Math.min(6, Math.max(0, 2 - Math.floor(Math.log10(heat.seconds * scale))));
  return `${Number((seconds * scale).toFixed(decimals))} ${unit}`;
}

function draw() {
  const [width, height, values] = [canvas.clientWidth, rows * rowHeight, heat[layer()]];
  [canvas.width, canvas.height] = [width * devicePixelRatio, (height + bottom) * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const x = (column) => Math.round(left + ((width - left) * column) / columns);
  // The scale has a floor, so that a balanced job looks as calm as it is.
  const top = values.reduce((most, row) => Math.max(most, ...row), 25);
  const [ground, ink, filled] = [colour("panel"), colour(layer()), rowHeight - (rowHeight > 5)];
  for (let row = 0; row < rows; row++) {
    [pen.fillStyle, pen.globalAlpha] = [ground, 1];
    pen.fillRect(left, row * rowHeight, width - left, filled);
    pen.fillStyle = ink;
    for (let column = 0; column < columns; column++) {
      pen.globalAlpha = worst(values, row, column).percent / top;
      pen.fillRect(x(column), row * rowHeight, x(column + 1) - x(column), filled);
    }
  }
  pen.globalAlpha = 1;
  labelRanks(pen);
  labelTimes(pen, width, height);
  element("ramp").style.background = `linear-gradient(to right, ${ground}, ${ink})`;
  element("top").textContent = `${top}%`;
}

/** Stragglers get their labels first, and other ranks where there is room. */
function labelRanks(pen) {
  [pen.textAlign, pen.textBaseline] = ["right", "middle"];
  const taken = [];
  const step = 2 ** Math.ceil(Math.log2(Math.max(1, (14 * perRow) / rowHeight)));
  for (const rank of [...heat.stragglers, ...heat.ranks.filter((_, index) => index % step === 0)]) {
    const y = Math.max(6, (Math.floor(heat.ranks.indexOf(rank) / perRow) + 0.5) * rowHeight);
    if (taken.some((other) => Math.abs(other - y) < 12)) continue;
    taken.push(y);
    const isStraggler = heat.stragglers.includes(rank);
    pen.font = `${isStraggler ? "bold " : ""}12px system-ui, sans-serif`;
    pen.fillStyle = colour(isStraggler ? "fault" : "faint");
    pen.fillText(`rank ${rank}`, left - 8, y);
  }
}

function labelTimes(pen, width, height) {
  if (heat.seconds === 0) return;
  const least = (heat.seconds * 90) / (width - left);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  [pen.font, pen.fillStyle, pen.textAlign] = ["12px system-ui, sans-serif", colour("faint"), "center"];
  for (let tick = Math.ceil(heat.start / step); tick * step <= heat.start + heat.seconds; tick++) {
    const x = Math.round(left + ((width - left) * (tick * step - heat.start)) / heat.seconds);
    pen.fillRect(x, height, 1, 4);
    if (x < width - 24) pen.fillText(time(tick * step), x, height + 14);
  }
}

canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
  const column = Math.floor(((offsetX - left) * columns) / (canvas.clientWidth - left));
  const row = Math.floor(offsetY / rowHeight);
  if (column < 0 || column >= columns || row < 0 || row >= rows) return;
  const { rank } = worst(heat[layer()], row, column);
  const [fault, late, waiting] = ["fault", "late", "waiting"].map((name) => heat[name][heat.ranks.indexOf(rank)][column]);
  element("readout").textContent =
    `Around ${time(heat.start + (heat.seconds * (column + 0.5)) / columns)}, rank ${rank} was late ${late}% of the time ` +
    `(${fault}% by its own work), and waited ${waiting}%.`;
});
element("layers").addEventListener("change", draw);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
