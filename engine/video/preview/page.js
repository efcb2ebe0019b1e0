"use strict";

const STALE_MS = 1500, POLL_MS = 80, GIVE_UP_MS = 10000, TAP_PX = 6, KEY_PX = 80;
const $ = (id) => document.getElementById(id);
const say = (id, text) => { if ($(id).textContent !== text) $(id).textContent = text; };
const isOn = (id) => $(id).getAttribute("aria-pressed") === "true";
const press = (id, on) => $(id).setAttribute("aria-pressed", on);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

let facts = null; // the server's latest answer that had a frame
let pictures = null; // before, after and overview, each with the box that it fills
let centre = [0.5, 0.5]; // of the view, as shares of the result
let held = ""; // the paused frame's name
let dragged = null; // the box being drawn, in the source's pixels
let frameTime = null, fault = "";

// From a picture's pixels to a canvas's, turned and stretched as a player shows it.
function transform(canvas, [width, height], fits, [x, y] = [0.5, 0.5]) {
  const upright = new DOMMatrix([...facts.turn, 0, 0]).scale(facts.pixel_shape, 1);
  const [, , across, down] = bounds(upright, [0, 0, width, height]);
  const zoom = fits ? Math.min(canvas.width / across, canvas.height / down) : 1;
  const matrix = new DOMMatrix().translate(canvas.width / 2, canvas.height / 2)
    .scale(zoom).multiply(upright).translate(-x * width, -y * height);
  [matrix.e, matrix.f] = [Math.round(matrix.e), Math.round(matrix.f)]; // or 1:1 would be blurred
  return { matrix, zoom, shape: across / down };
}

function bounds(matrix, [left, top, width, height]) {
  const corners = [[0, 0], [1, 0], [0, 1], [1, 1]]
    .map(([i, j]) => matrix.transformPoint({ x: left + i * width, y: top + j * height }));
  const xs = corners.map((p) => p.x), ys = corners.map((p) => p.y);
  const [x, y] = [Math.min(...xs), Math.min(...ys)];
  return [x, y, Math.max(...xs) - x, Math.max(...ys) - y];
}

// One of its pixels is one of the screen's.
function sized(canvas) {
  const { width, height } = canvas.getBoundingClientRect();
  const size = [width, height].map((side) => Math.max(1, Math.round(side * devicePixelRatio)));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  return canvas;
}

// Also keeps the view inside the result.
function view() {
  const canvas = sized($("view")), place = () => transform(canvas, facts.size, isOn("fit"), centre);
  const seen = () => bounds(place().matrix.inverse(), [0, 0, canvas.width, canvas.height]);
  const reach = seen().slice(2).map((side, i) => Math.min(0.5, side / 2 / facts.size[i]));
  centre = centre.map((share, i) => clamp(share, reach[i], 1 - reach[i]));
  return { ...place(), box: seen() };
}

const overview = () => transform(sized($("overview")), pictures.overview.box.slice(2), true);

function paint(canvas, matrix, picture, share = 1) {
  const context = canvas.getContext("2d");
  context.save();
  context.beginPath();
  context.rect(0, 0, canvas.width * share, canvas.height);
  context.clip();
  context.clearRect(0, 0, canvas.width, canvas.height);
  context.setTransform(matrix);
  context.imageSmoothingQuality = "high";
  context.drawImage(picture.image, ...picture.box);
  context.restore();
}

function outline(matrix, box, colour) {
  const context = $("overview").getContext("2d");
  for (const [style, width] of [["#000", 4], [colour, 2]]) {
    [context.strokeStyle, context.lineWidth] = [style, width * devicePixelRatio];
    context.strokeRect(...bounds(matrix, box));
  }
}

function draw() {
  $("line").style.left = `${$("split").value}%`;
  if (!pictures) return;
  const { matrix, box } = view();
  paint($("view"), matrix, pictures.after);
  paint($("view"), matrix, pictures.before, $("split").value / 100);

  $("overview").style.setProperty("--shape", overview().shape);
  const whole = overview().matrix, [left, top, width, height] = facts.region;
  paint($("overview"), whole, pictures.overview);
  const inRegion = whole.translate(left, top).scale(width / facts.size[0], height / facts.size[1]);
  const [x, y] = box.map((side) => Math.max(0, side));
  outline(inRegion, [x, y, Math.min(box[2], facts.size[0]), Math.min(box[3], facts.size[1])], "#fff");
  outline(whole, dragged ?? facts.region, "#fb3");
}

// On a timer of its own, since a frozen server leaves the request hanging.
function showState() {
  const age = frameTime === null ? 0 : performance.now() - frameTime;
  const isStale = age > STALE_MS;
  document.body.classList.toggle("stale", isStale && !held);
  const waiting = fault ? "no connection" : "waiting for frames";
  say("state", isStale ? "stale" : frameTime === null ? waiting : held ? "paused" : "live");
  say("notice", isStale && !held ? `No new frame for ${Math.floor(age / 1000)} s. ${fault}` : "");
}

async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  const response = await fetch(path, { ...(body && post), signal: AbortSignal.timeout(GIVE_UP_MS) });
  const answer = await response.json();
  if (!response.ok) throw new RangeError(answer);
  return answer;
}

async function loaded(picture) {
  const image = Object.assign(new Image(), { src: picture.url });
  await image.decode();
  return { image, box: picture.box };
}

async function refresh() {
  const query = new URLSearchParams({ held, shown: facts?.key ?? "" }), asked = performance.now();
  if (facts) {
    const { box, zoom } = view();
    query.set("box", [...box.slice(0, 2).map(Math.floor), ...box.slice(2).map((n) => Math.ceil(n) + 1)]);
    query.set("zoom", zoom * Math.max(1, facts.pixel_shape));
  }
  try {
    const latest = await ask(`latest?${query}`);
    fault = "";
    say("rate", `${latest.rate.toFixed(1)} /s`);
    say("delay", `${Math.round(latest.p50)} ms`);
    say("dropped", `${latest.dropped} of ${latest.frames + latest.dropped}`);
    if (latest.key) {
      if (latest.after) {
        const [before, after, whole] = await Promise.all([latest.before, latest.after, latest.overview].map(loaded));
        pictures = { before, after, overview: whole };
      }
      if (held && held === query.get("held") && !latest.is_held) pause(false);
      [facts, frameTime] = [latest, asked - 1000 * latest.age];
      say("region", facts.region.join(", "));
      draw();
    }
  } catch (error) {
    fault = error instanceof RangeError ? `The server says: ${error.message}.` : "The server cannot be reached.";
  }
  setTimeout(refresh, fault ? 5 * POLL_MS : POLL_MS);
}

async function attempt(path, value) {
  try {
    say("refusal", "");
    return await ask(path, JSON.stringify(value));
  } catch (error) {
    say("refusal", `That did not work: ${error.message}.`);
    return "";
  }
}

async function pause(on) {
  held = on ? await attempt("hold", null) : "";
  press("pause", Boolean(held));
}

async function setRegion(box) {
  await pause(false);
  if (await attempt("region", box)) centre = [0.5, 0.5];
}

// Points are in the canvas's pixels.
function onDrag(canvas, moved, ended = () => {}) {
  canvas.onpointerdown = (down) => {
    if (!pictures) return;
    const point = (event) => ({ x: event.offsetX * devicePixelRatio, y: event.offsetY * devicePixelRatio });
    const first = point(down);
    let last = first;
    canvas.setPointerCapture(down.pointerId);
    canvas.onpointermove = (event) => {
      moved(first, last, (last = point(event)));
      draw();
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
      if (event.type === "pointerup") ended(first, last);
      dragged = null;
    };
  };
}

function pan(x, y) {
  const step = view().matrix.inverse().transformPoint({ x, y, w: 0 });
  centre = [centre[0] - step.x / facts.size[0], centre[1] - step.y / facts.size[1]];
}

function inSource(point) {
  const { x, y } = overview().matrix.inverse().transformPoint(point);
  return [x, y].map((value, i) => Math.round(clamp(value, 0, pictures.overview.box[2 + i])));
}

onDrag($("view"), (_, from, to) => pan(to.x - from.x, to.y - from.y));
onDrag($("overview"), (first, _, last) => {
  const [[x0, y0], [x1, y1]] = [first, last].map(inSource);
  dragged = [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)];
}, (first, last) => {
  if (Math.hypot(last.x - first.x, last.y - first.y) > TAP_PX * devicePixelRatio) {
    if (dragged[2] && dragged[3]) setRegion(dragged);
    return;
  }
  const size = facts.region.slice(2), room = pictures.overview.box.slice(2);
  const corner = inSource(first).map((at, i) => Math.round(clamp(at - size[i] / 2, 0, room[i] - size[i])));
  setRegion([...corner, ...size]);
});
$("view").onkeydown = ({ key }) => {
  const step = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[key];
  if (step && facts) pan(...step.map((n) => n * KEY_PX));
};
$("pause").onclick = () => pause(!held);
$("fit").onclick = () => press("fit", !isOn("fit"));
$("whole").onclick = () => setRegion(null);
$("split").oninput = window.onresize = draw;
setInterval(showState, 100);
refresh();
