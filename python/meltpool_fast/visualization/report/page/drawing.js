// What maps and charts share: number formats, axes, colors and the tooltip.

const TEXT_COLOR = "#1c2530", LABEL_COLOR = "#55616f", FRAME_COLOR = "#c2c9d2";
const FONT = "12px system-ui, sans-serif", BOLD_FONT = "600 13px system-ui, sans-serif";

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const isRisk = (name) => quantities[name]?.color_scale === "risk";
const parseRgb = (hex) => [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16));

function formatNumber(value) {
  if (!Number.isFinite(value)) return "none";
  const magnitude = Math.abs(value);
  if (magnitude >= 1e5 || (magnitude < 1e-4 && magnitude > 0)) return value.toExponential(2).replace("e-", "e\u2011");
  return magnitude >= 100 ? value.toFixed(0) : String(Number(value.toPrecision(3)));
}

// Returns about `count` round values in the range, as [value, label].
function computeTicks(min, max, count) {
  const idealStep = (max - min) / Math.max(count, 2), decade = 10 ** Math.floor(Math.log10(idealStep));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= 0.8 * idealStep);
  const values = [];
  for (let n = Math.ceil(min / step); n * step <= max && values.length < 40; n++)
    values.push(Number((n * step).toPrecision(10)));
  return values.map((value) => [value, Math.abs(value) >= 1e5 ? value.toExponential() : String(value)]);
}

// Widens a range that is empty or a single value.
function padRange(min, max) {
  if (!(min <= max)) return [0, 1];
  const margin = max - min > 1e-4 * Math.abs(max) ? 0 : 0.05 * Math.abs(max) || 1;
  return [min - margin, max + margin];
}

// Returns [red, green, blue] at `fraction` of the color scale of the quantity `name`.
function interpolateColor(name, fraction) {
  const stops = report.colorScales[quantities[name].color_scale], position = clamp(fraction, 0, 1);
  const next = stops.findIndex(([stop], i) => i > 0 && stop >= position);
  const [[start, startColor], [end, endColor]] = stops.slice(next - 1, next + 1);
  const weight = (position - start) / (end - start);
  return parseRgb(startColor).map((channel, i) => Math.round(channel + (parseRgb(endColor)[i] - channel) * weight));
}

// Clears `canvas`. Returns its context and the box inside the margins, in CSS pixels.
function resetCanvas(canvas, { left, top, right, bottom }) {
  const { clientWidth: width, clientHeight: height } = canvas, context = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  context.scale(devicePixelRatio, devicePixelRatio);
  return [context, { left, top, width: Math.max(width - left - right, 1), height: Math.max(height - top - bottom, 1) }];
}

function drawText(context, text, x, y, textAlign = "left", fillStyle = LABEL_COLOR, font = FONT) {
  Object.assign(context, { font, fillStyle, textAlign, textBaseline: "middle" }).fillText(text, x, y);
}

// Draws the frame, ticks and labels. Returns the transforms from data coordinates to CSS pixels.
function drawAxes(context, box, { title, xRange, yRange, xLabel, yLabel }) {
  const bottom = box.top + box.height;
  const toX = (x) => box.left + ((x - xRange[0]) / (xRange[1] - xRange[0])) * box.width;
  const toY = (y) => bottom - ((y - yRange[0]) / (yRange[1] - yRange[0])) * box.height;
  for (const [x, label] of computeTicks(...xRange, box.width / 75)) {
    drawText(context, label, toX(x), bottom + 12, "center");
    context.fillRect(toX(x) - 0.5, bottom, 1, 4);
  }
  for (const [y, label] of computeTicks(...yRange, Math.min(box.height / 28, 8))) {
    drawText(context, label, box.left - 7, toY(y), "right");
    context.fillRect(box.left - 4, toY(y) - 0.5, 4, 1);
  }
  drawText(context, title, box.left, box.top - 12, "left", TEXT_COLOR, BOLD_FONT);
  drawText(context, xLabel, box.left + box.width / 2, bottom + 28, "center");
  context.rotate(-Math.PI / 2);
  drawText(context, yLabel, -box.top - box.height / 2, 8, "center");
  context.rotate(Math.PI / 2);
  context.strokeStyle = FRAME_COLOR;
  context.strokeRect(box.left - 0.5, box.top - 0.5, box.width + 1, box.height + 1);
  return [toX, toY];
}

// `entries` are {label, color}. A row wraps at `right`.
function drawLegend(context, entries, left, y, right) {
  let x = left;
  for (const { label, color } of entries) {
    const { width } = Object.assign(context, { font: FONT, fillStyle: color }).measureText(label);
    if (x + 15 + width > right) [x, y] = [left, y + 17];
    context.fillRect(x, y - 6, 11, 11);
    drawText(context, label, x + 15, y);
    x += 28 + width;
  }
}

function clipToBox(context, box) {
  context.beginPath();
  context.rect(box.left, box.top, box.width, box.height);
  context.clip();
}

// Shows `lines` beside the pointer, or hides the tooltip if there are none.
function updateTooltip({ clientX, clientY }, lines) {
  const tooltip = Object.assign(getElement("tooltip"), { hidden: !lines, textContent: lines ? lines.join("\n") : "" });
  const fitsRight = clientX + tooltip.offsetWidth + 30 <= innerWidth;
  tooltip.style.left = `${clientX + (fitsRight ? 14 : -tooltip.offsetWidth - 14)}px`;
  tooltip.style.top = `${Math.min(clientY + 14, innerHeight - tooltip.offsetHeight - 6)}px`;
}

// Returns the pointer's position as fractions of the width and height of `box`, from its lower left corner.
const locatePointer = (box, { offsetX: x, offsetY: y }) => [(x - box.left) / box.width, 1 - (y - box.top) / box.height];
const isInsideBox = (fractions) => fractions.every((fraction) => fraction >= 0 && fraction <= 1);
const getZoomFactor = (event) => Math.exp(clamp(event.deltaY * (event.deltaMode ? 30 : 1), -200, 200) / 400);
