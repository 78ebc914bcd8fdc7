// A top view of the array, with a handle for each source's DOA. Angles run counter-clockwise from +x.

const RING_RADIUS = 104;
const CURVE_BASE_RADIUS = 50; // the radius of the curve's zero, outside the microphones
const ARRAY_RADIUS = 36;
const DEBOUNCE_MS = 350; // a sequence of key presses is sent as one change

const toCartesian = (degrees, radius) => [
  radius * Math.cos((degrees * Math.PI) / 180),
  -radius * Math.sin((degrees * Math.PI) / 180),
];
const wrapDegrees = (degrees) => ((degrees % 360) + 360) % 360;
const getAngularDistance = (a, b) => Math.abs(wrapDegrees(a - b + 180) - 180);

function createLabel(text, [x, y], attributes = {}) {
  return createSvgElement("text", { x, y, ...attributes }, text);
}

class DirectionPicker {
  constructor() {
    this.background = createSvgElement("g");
    this.handles = createSvgElement("g");
    this.diagram = createSvgElement(
      "svg",
      {
        viewBox: "-150 -140 300 280",
        role: "group",
        "aria-label": "The array from above",
        onpointermove: (event) => this.#updateDrag(event),
        onpointerup: () => this.#endDrag(),
        onpointercancel: () => this.#endDrag(),
      },
      this.background,
      this.handles,
    );
    const createButton = (text, name, onclick) =>
      createElement("button", { type: "button", "aria-label": name, title: name, onclick }, text);
    this.root = createElement(
      "div",
      { class: "bss bss-picker" },
      this.diagram,
      createElement(
        "div",
        {},
        createButton("+", "Add a direction", () => this.#addDirection()),
        createButton("−", "Remove the last direction", () => this.#removeDirection(-1)),
      ),
    );
  }

  show(data, onChange) {
    const changed = JSON.stringify(data.azimuthsDeg) !== JSON.stringify(this.data?.azimuthsDeg);
    Object.assign(this, { data, onChange });
    this.#drawBackground();
    // A rerun that predates the last move must not undo it.
    if (changed && !this.timer) {
      // Pressing a handle blurs and submits the text field, so its DOAs arrive during the drag.
      this.azimuthsDeg = data.azimuthsDeg.map((degrees, n) =>
        n === this.draggedIndex ? this.azimuthsDeg[n] : degrees,
      );
      if (this.draggedIndex >= this.azimuthsDeg.length) this.draggedIndex = null;
    }
    this.#drawHandles();
  }

  #drawBackground() {
    const { micPositions, micNumbers, axisDeg, curve } = this.data;
    const parts = [];
    if (axisDeg !== null) {
      parts.push(
        createSvgElement("path", {
          class: "bss-mirror-region",
          d: `M${toCartesian(axisDeg + 180, RING_RADIUS)}A${RING_RADIUS},${RING_RADIUS} 0 0 0 ${toCartesian(axisDeg, RING_RADIUS)}Z`,
        }),
      );
    }
    if (curve) {
      const outline = curve.map(([degrees, value]) =>
        toCartesian(degrees, CURVE_BASE_RADIUS + value * (RING_RADIUS - 14 - CURVE_BASE_RADIUS)),
      );
      const baseline = curve.map(([degrees]) => toCartesian(degrees, CURVE_BASE_RADIUS)).reverse();
      // A full-circle curve closes on itself; a half-circle curve closes along its baseline.
      const isFullCircle = getAngularDistance(curve[0][0], curve.at(-1)[0]) < 20;
      const path = isFullCircle
        ? `M${outline.join("L")}ZM${baseline.join("L")}Z`
        : `M${[...outline, ...baseline].join("L")}Z`;
      parts.push(createSvgElement("path", { class: "bss-curve", d: path }));
    }
    parts.push(createSvgElement("circle", { class: "bss-ring", r: RING_RADIUS }));
    for (let degrees = 0; degrees < 360; degrees += 30) {
      parts.push(
        createSvgElement("path", {
          class: "bss-ring",
          d: `M${toCartesian(degrees, RING_RADIUS - 3)}L${toCartesian(degrees, RING_RADIUS + 3)}`,
        }),
      );
      parts.push(
        createLabel(`${degrees}°`, toCartesian(degrees, RING_RADIUS + 24 + 6 * Math.abs(toCartesian(degrees, 1)[0])), {
          class: "bss-tick",
        }),
      );
    }
    if (axisDeg !== null) parts.push(createLabel("mirror image", toCartesian(axisDeg - 90, 24), { class: "bss-tick" }));
    const maxRadius = Math.max(...micPositions.map(([x, y]) => Math.hypot(x, y))) || 1;
    const size = clamp((axisDeg === null ? 100 : 44) / micPositions.length, 3.5, 10);
    micPositions.forEach(([x, y], m) => {
      const [cx, cy] = [(ARRAY_RADIUS * x) / maxRadius, (-ARRAY_RADIUS * y) / maxRadius];
      parts.push(createSvgElement("circle", { class: "bss-mic", cx, cy, r: size }));
      parts.push(createLabel(`M${micNumbers[m]}`, [cx, cy], { class: "bss-mic-number", "font-size": size }));
    });
    replaceContent(this.background, parts);
  }

  #drawHandles() {
    const { axisDeg, colours } = this.data;
    while (this.handles.children.length > this.azimuthsDeg.length) this.handles.lastChild.remove();
    this.azimuthsDeg.forEach((degrees, n) => {
      const handle =
        this.handles.children[n] ?? this.handles.appendChild(this.#createHandle(n, colours[n % colours.length]));
      const [ray, mirror, knob] = handle.children;
      ray.setAttribute("d", `M${toCartesian(degrees, CURVE_BASE_RADIUS)}L${toCartesian(degrees, RING_RADIUS)}`);
      mirror.setAttribute("transform", `translate(${toCartesian(2 * axisDeg - degrees, RING_RADIUS)})`);
      mirror.setAttribute("r", axisDeg === null ? 0 : 6);
      knob.setAttribute("transform", `translate(${toCartesian(degrees, RING_RADIUS)})`);
      knob.setAttribute("aria-valuenow", wrapDegrees(degrees));
      knob.setAttribute("aria-valuetext", `${wrapDegrees(degrees)} degrees`);
    });
  }

  #createHandle(n, colour) {
    const onpointerdown = (event) => {
      this.draggedIndex = n;
      this.diagram.setPointerCapture(event.pointerId);
    };
    const slider = {
      role: "slider",
      tabindex: 0,
      "aria-label": `Direction ${n + 1}`,
      "aria-valuemin": 0,
      "aria-valuemax": 360,
    };
    return createSvgElement(
      "g",
      { style: `--colour: ${colour}` },
      createSvgElement("path", { class: "bss-ray" }),
      createSvgElement("circle", { class: "bss-mirror" }),
      createSvgElement(
        "g",
        { class: "bss-knob", ...slider, onpointerdown, onkeydown: (event) => this.#handleKey(event, n) },
        createSvgElement("circle", { r: 13 }),
        createLabel(`S${n + 1}`, [0, 0]),
      ),
    );
  }

  #updateDrag(event) {
    if (this.draggedIndex == null) return;
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.diagram.getScreenCTM().inverse());
    this.azimuthsDeg[this.draggedIndex] = wrapDegrees(Math.round((Math.atan2(-y, x) * 180) / Math.PI));
    this.#drawHandles();
  }

  #endDrag() {
    if (this.draggedIndex == null) return;
    this.draggedIndex = null;
    this.#commitAzimuths();
  }

  #handleKey(event, n) {
    const step = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1, PageUp: 10, PageDown: -10 }[event.key];
    if (step) {
      this.azimuthsDeg[n] = wrapDegrees(Math.round(this.azimuthsDeg[n]) + step * (event.shiftKey ? 10 : 1));
      this.#commitAzimuths(DEBOUNCE_MS);
    } else if (event.key === "Delete" || event.key === "Backspace") this.#removeDirection(n);
    else return;
    event.preventDefault();
  }

  /** A new direction maximises its distance from the others and from their mirror images. */
  #addDirection() {
    const { axisDeg } = this.data;
    const occupied =
      axisDeg === null
        ? this.azimuthsDeg
        : [...this.azimuthsDeg, ...this.azimuthsDeg.map((degrees) => 2 * axisDeg - degrees)];
    const candidates = Array.from({ length: axisDeg === null ? 72 : 33 }, (_, i) =>
      Math.round(axisDeg === null ? 5 * i : axisDeg + 10 + 5 * i),
    );
    const getMinDistance = (degrees) => Math.min(...occupied.map((other) => getAngularDistance(degrees, other)));
    this.azimuthsDeg.push(
      occupied.length
        ? candidates.reduce((best, degrees) => (getMinDistance(degrees) > getMinDistance(best) ? degrees : best))
        : Math.round(axisDeg ?? 0) + 90,
    );
    this.#commitAzimuths();
  }

  #removeDirection(n) {
    this.azimuthsDeg.splice(n, 1);
    this.#commitAzimuths();
  }

  #commitAzimuths(delayMs = 0) {
    this.#drawHandles();
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      this.timer = null;
      this.onChange([...this.azimuthsDeg]);
    }, delayMs);
  }
}

export default function ({ parentElement, data, setTriggerValue }) {
  parentElement.picker ??= new DirectionPicker();
  if (!parentElement.picker.root.isConnected) parentElement.append(parentElement.picker.root);
  parentElement.picker.show(data, (azimuthsDeg) => setTriggerValue("moved", { azimuthsDeg }));
}
