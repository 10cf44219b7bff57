// Draws the track and the signs in Web Mercator, whose x and y run from 0 to 1 around the Earth.

const EQUATOR_METRES = 40_075_017;
const TILE_PIXELS = 256;
const MAX_TILE_ZOOM = 19;
const MAX_CACHED_TILE_COUNT = 500;
const MAX_SCALE = TILE_PIXELS * 2 ** 22;
// Facings are drawn only while no more signs than this are in view.
const MAX_DETAILED_SIGN_COUNT = 1000;

const firstLongitude = data.lines[0]?.[0][0] ?? 0;

/** x stays within half a turn of the survey's start, so that a survey across the antimeridian is contiguous. */
function project(longitude, latitude) {
  const x = longitude / 360 + Math.round((firstLongitude - longitude) / 360) + 0.5;
  return [x, 0.5 - Math.asinh(Math.tan((latitude * Math.PI) / 180)) / (2 * Math.PI)];
}

class Plot {
  signs = [];
  selected = null;
  tileUrl = null;
  #centre = [0.5, 0.5];
  #scale = TILE_PIXELS;
  #lines = data.lines.map((line) => line.map((point) => project(...point)));
  #points = signs.map(({ original }) => project(original.longitude, original.latitude));
  #tiles = new Map();
  #isDrawPending = false;

  constructor(canvas, onSelect) {
    this.canvas = canvas;
    let draggedPixels = 0;
    canvas.onpointerdown = (event) => {
      draggedPixels = 0;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = ({ buttons, movementX, movementY }) => {
      if (!buttons) return;
      draggedPixels += Math.hypot(movementX, movementY);
      this.#centre = [this.#centre[0] - movementX / this.#scale, this.#centre[1] - movementY / this.#scale];
      this.requestDraw();
    };
    canvas.onclick = (event) => {
      const sign = draggedPixels < 4 && this.#findSign(event.offsetX, event.offsetY);
      if (sign) onSelect(sign);
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.zoom(2 ** (-Math.sign(event.deltaY) / 2), event.offsetX, event.offsetY);
    };
    new ResizeObserver(() => this.requestDraw()).observe(canvas);
  }

  showAll() {
    const points = [...this.#points, ...this.#lines.flat()];
    if (!points.length) return;
    const [[left, right], [top, bottom]] = [0, 1].map((axis) =>
      points.reduce(([min, max], point) => [Math.min(min, point[axis]), Math.max(max, point[axis])], [Infinity, -Infinity]),
    );
    this.#centre = [(left + right) / 2, (top + bottom) / 2];
    const scales = [this.canvas.clientWidth / (right - left), this.canvas.clientHeight / (bottom - top)];
    this.#scale = 0.8 * Math.min(...scales, MAX_SCALE / 2);
    this.requestDraw();
  }

  /** Pans to a sign that is out of view. */
  reveal(sign) {
    if (!this.#isInView(this.#locate(sign), -20)) this.#centre = this.#points[sign.id - 1];
    this.requestDraw();
  }

  /** Zooms about a pixel, by default that of the selected sign or the centre. */
  zoom(factor, ...pixel) {
    const { clientWidth, clientHeight } = this.canvas;
    const anchor = pixel.length ? pixel : this.selected && this.#locate(this.selected);
    const offsets = anchor && this.#isInView(anchor) ? [anchor[0] - clientWidth / 2, anchor[1] - clientHeight / 2] : [0, 0];
    const scale = Math.min(Math.max(this.#scale * factor, TILE_PIXELS), MAX_SCALE);
    this.#centre = this.#centre.map((value, axis) => value + offsets[axis] * (1 / this.#scale - 1 / scale));
    this.#scale = scale;
    this.requestDraw();
  }

  requestDraw() {
    if (this.#isDrawPending) return;
    this.#isDrawPending = true;
    requestAnimationFrame(() => {
      this.#isDrawPending = false;
      this.#draw();
    });
  }

  // The canvas's size is cached at each draw, since reading it is slow.
  #size = [0, 0];

  #toPixels([x, y]) {
    const [width, height] = this.#size;
    return [(x - this.#centre[0]) * this.#scale + width / 2, (y - this.#centre[1]) * this.#scale + height / 2];
  }

  #locate(sign) {
    return this.#toPixels(this.#points[sign.id - 1]);
  }

  #isInView(pixel, margin = 0) {
    return pixel.every((value, axis) => value > -margin && value < this.#size[axis] + margin);
  }

  /** Returns the nearest sign to a click. Repeated clicks go through the signs that share a position. */
  #findSign(x, y) {
    const measure = (sign) => Math.hypot(this.#locate(sign)[0] - x, this.#locate(sign)[1] - y);
    const nearby = this.signs.filter((sign) => measure(sign) < 10).sort((first, second) => measure(first) - measure(second));
    return nearby[(nearby.indexOf(this.selected) + 1) % nearby.length];
  }

  #draw() {
    const [width, height] = (this.#size = [this.canvas.clientWidth, this.canvas.clientHeight]);
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    if (this.tileUrl) this.#drawTiles(context);
    const pixelsPerMetre = (this.#scale * Math.cosh((0.5 - this.#centre[1]) * 2 * Math.PI)) / EQUATOR_METRES;

    Object.assign(context, { strokeStyle: "#8d99a6", lineWidth: 3, lineCap: "round", lineJoin: "round" });
    context.beginPath();
    for (const line of this.#lines) {
      context.moveTo(...this.#toPixels(line[0]));
      for (const point of line) context.lineTo(...this.#toPixels(point));
    }
    context.stroke();

    const visibleSigns = this.signs.filter((sign) => this.#isInView(this.#locate(sign), 20));
    context.lineWidth = 2;
    for (const sign of visibleSigns) this.#drawSign(context, sign, visibleSigns.length <= MAX_DETAILED_SIGN_COUNT);
    Object.assign(context, { strokeStyle: "#1d2329", fillStyle: "#1d2329", lineWidth: 1.5, font: "12px sans-serif" });
    if (this.selected) {
      context.beginPath();
      const radius = Math.max(this.selected.current.position_error_m * pixelsPerMetre, 10);
      context.arc(...this.#locate(this.selected), radius, 0, 2 * Math.PI);
      context.stroke();
    }
    const barMetres = 10 ** Math.floor(Math.log10(200 / pixelsPerMetre));
    context.fillRect(12, height - 14, barMetres * pixelsPerMetre, 2);
    context.fillText(barMetres < 1000 ? `${barMetres} m` : `${barMetres / 1000} km`, 12, height - 20);
  }

  #drawSign(context, sign, isDetailed) {
    const [x, y] = this.#locate(sign);
    context.fillStyle = context.strokeStyle = getColour(sign);
    if (!isDetailed) return context.fillRect(x - 2, y - 2, 4, 4);
    context.beginPath();
    context.arc(x, y, 5, 0, 2 * Math.PI);
    context.fill();
    if (sign.current.direction === null) return;
    const angle = (sign.current.direction * Math.PI) / 180;
    context.beginPath();
    context.moveTo(x, y);
    context.lineTo(x + 16 * Math.sin(angle), y - 16 * Math.cos(angle));
    context.stroke();
  }

  #drawTiles(context) {
    const zoom = Math.min(Math.round(Math.log2(this.#scale / TILE_PIXELS)), MAX_TILE_ZOOM);
    const count = 2 ** zoom;
    const [[left, right], [top, bottom]] = this.#size.map((size, axis) =>
      [-0.5, 0.5].map((side) => Math.floor((this.#centre[axis] + (side * size) / this.#scale) * count)),
    );
    if (this.#tiles.size > MAX_CACHED_TILE_COUNT) this.#tiles.clear();
    for (let x = left; x <= right; x++) {
      for (let y = Math.max(top, 0); y <= Math.min(bottom, count - 1); y++) {
        const src = this.tileUrl.replace("{z}", zoom).replace("{x}", x & (count - 1)).replace("{y}", y);
        if (!this.#tiles.has(src)) this.#tiles.set(src, Object.assign(new Image(), { src, onload: () => this.requestDraw() }));
        const tile = this.#tiles.get(src);
        const size = this.#scale / count;
        if (tile.naturalWidth) context.drawImage(tile, ...this.#toPixels([x / count, y / count]), size, size);
      }
    }
  }
}
