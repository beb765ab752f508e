// A chart of lines and min-max bands, whose x axis can be zoomed.

const CHART_MARGINS = { left: 70, top: 24, right: 14, bottom: 38 };

function findRange(rows) {
  let min = Infinity, max = -Infinity;
  for (const row of rows)
    for (const value of row ?? []) if (!Number.isNaN(value)) [min, max] = [Math.min(min, value), Math.max(max, value)];
  return padRange(min, max);
}

class Chart {
  // `onHover` and `onClick` take the last series and the index of its nearest sample. `onHover` returns tooltip lines.
  constructor(canvas, { onHover, onClick, onLeave }) {
    this.canvas = canvas;
    canvas.onpointermove = (event) => updateTooltip(event, this.callAtPointer(event, onHover));
    canvas.onclick = (event) => this.callAtPointer(event, onClick);
    canvas.onpointerleave = (event) => {
      updateTooltip(event);
      onLeave?.();
    };
    canvas.onwheel = (event) => {
      if (!event.shiftKey && !event.ctrlKey) return;
      event.preventDefault();
      const [min, max] = this.xRange, [first, last] = this.fullXRange;
      const span = clamp((max - min) * getZoomFactor(event), (last - first) / 1000, last - first);
      const start = clamp(min + locatePointer(this.box, event)[0] * (max - min - span), first, last - span);
      this.xRange = [start, start + span];
      this.drawPlot();
    };
  }

  // Each of `plot.series` is {label, color, x} with a band (`min` and `max`), a `line`, or both. `plot.cursorX` and
  // `plot.limitY` are marked by lines, and the y axis covers at least `plot.minYRange`.
  setPlot(plot) {
    const fullXRange = findRange(plot.series.map(({ x }) => x));
    if (String(fullXRange) !== String(this.fullXRange)) this.xRange = this.fullXRange = fullXRange;
    const [low, high] = findRange([...plot.series.flatMap(({ min, max, line }) => [min, max, line]), plot.minYRange]);
    this.plot = { ...plot, yRange: [low - 0.04 * (high - low), high + 0.04 * (high - low)] };
    this.drawPlot();
  }

  drawPlot() {
    const { plot, xRange } = this, [context, box] = resetCanvas(this.canvas, CHART_MARGINS);
    this.box = box;
    const [toX, toY] = drawAxes(context, box, { ...plot, xRange });
    const legend = plot.series.filter(({ label }) => label);
    const legendWidth = legend.reduce((sum, { label }) => sum + 28 + context.measureText(label).width, 0);
    context.clearRect(box.left + box.width - legendWidth - 4, 0, legendWidth + 20, box.top - 2);
    drawLegend(context, legend, box.left + box.width - legendWidth + 12, box.top - 12, Infinity);
    clipToBox(context, box);
    for (const { x, min, max, line, color, isDashed } of plot.series) {
      Object.assign(context, { fillStyle: color, strokeStyle: color, lineWidth: 1.6, globalAlpha: line ? 0.25 : 0.75 });
      context.beginPath();
      for (let i = 0; min && i < x.length; i++) {
        const [left, right] = [x[i - 1] ?? x[i], x[i + 1] ?? x[i]].map((neighbor) => toX((neighbor + x[i]) / 2));
        // Each bar extends to the previous one, so that a steep trace is continuous.
        const bottom = toY(max[i - 1] < min[i] && !line ? max[i - 1] : min[i]);
        const top = toY(min[i - 1] > max[i] && !line ? min[i - 1] : max[i]);
        context.rect(left, top - 0.5, Math.max(right - left, 1), bottom - top + 1);
      }
      context.fill();
      context.globalAlpha = 1;
      context.setLineDash(isDashed ? [3, 3] : []);
      context.beginPath();
      line?.forEach((y, i) => context[Number.isNaN(line[i - 1]) ? "moveTo" : "lineTo"](toX(x[i]), toY(y)));
      context.stroke();
    }
    context.fillStyle = TEXT_COLOR;
    context.fillRect(toX(plot.cursorX) - 0.5, box.top, 1, box.height);
    context.fillRect(box.left, toY(plot.limitY) - 0.5, box.width, 1);
  }

  callAtPointer(event, callback) {
    const pointer = locatePointer(this.box, event), series = this.plot.series.at(-1);
    if (!isInsideBox(pointer) || !series) return null;
    const [min, max] = this.xRange, distances = series.x.map((x) => Math.abs(x - min - pointer[0] * (max - min)));
    return callback(series, distances.reduce((best, distance, i) => (distance < distances[best] ? i : best), 0));
  }
}
