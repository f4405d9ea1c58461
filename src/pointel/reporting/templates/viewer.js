// The 3D view. A 2D canvas draws a few thousand points quickly, and needs no WebGL.
"use strict";
const embedded = JSON.parse(document.getElementById("embedded").textContent);

(() => {
  const tiles = [...document.querySelectorAll("[data-cloud]")];
  const canvases = [...document.querySelectorAll("canvas[data-paint]")];
  const { parts, wrong } = embedded.colours;
  const paints = {
    plain: () => "#4a9fd4",
    truth: (i) => parts.at(cloud.truth[i]),
    predicted: (i) => parts.at(cloud.predicted[i]),
    errors: (i) => (cloud.truth[i] >= 0 && cloud.truth[i] !== cloud.predicted[i] ? wrong : "#d5dae1"),
  };
  let [azimuth, elevation] = embedded.pose;
  let cloud, isDue;

  // Each point as (down, right, towards the camera), as in ops/render.py, the farthest first.
  function posed() {
    const [ca, sa, ce, se] = [azimuth, elevation].flatMap((a) => [Math.cos(a), Math.sin(a)]);
    return Array.from({ length: cloud.points.length / 3 }, (_, i) => {
      const [x, y, z] = cloud.points.slice(3 * i, 3 * i + 3).map((value) => value / 1000);
      const out = ca * x + sa * y;
      return { i, down: se * out - ce * z, right: ca * y - sa * x, near: ce * out + se * z };
    }).sort((a, b) => a.near - b.near);
  }

  function shaded(colour, near) {
    const channel = (at) => parseInt(colour.slice(at, at + 2), 16) * Math.min(1, 0.82 + 0.4 * near);
    return `rgb(${[1, 3, 5].map(channel)})`;
  }

  function draw() {
    isDue = false;
    const points = posed();
    for (const canvas of canvases) {
      const side = (canvas.width = canvas.height = canvas.clientWidth * devicePixelRatio);
      const pen = canvas.getContext("2d");
      const radius = side * Math.min(0.016, 0.36 / Math.sqrt(points.length));
      for (const { i, down, right, near } of points) {
        pen.fillStyle = shaded(paints[canvas.dataset.paint](i), near);
        pen.beginPath();
        pen.arc(side * (0.5 + 0.48 * right), side * (0.5 + 0.48 * down), radius, 0, 2 * Math.PI);
        pen.fill();
      }
    }
  }

  function turn(right, down) {
    azimuth -= right;
    elevation = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, elevation + down));
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  }

  function show(tile) {
    cloud = embedded.clouds[tile.dataset.cloud];
    for (const other of tiles) other.setAttribute("aria-pressed", other === tile);
    document.getElementById("viewed").replaceChildren(tile.querySelector(".caption").cloneNode(true));
    const present = new Set(cloud.truth?.concat(cloud.predicted));
    for (const key of document.querySelectorAll("[data-part]")) key.hidden = !present.has(+key.dataset.part);
    draw();
  }

  if (!tiles.length) return;
  for (const tile of tiles) {
    tile.addEventListener("click", () => {
      show(tile);
      document.getElementById("viewer").scrollIntoView({ block: "nearest", behavior: "smooth" });
    });
  }
  for (const canvas of canvases) {
    let last;
    canvas.addEventListener("pointerdown", (event) => {
      last = event;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      turn((event.clientX - last.clientX) / 100, (event.clientY - last.clientY) / 100);
      last = event;
    });
    canvas.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
      if (!step) return;
      event.preventDefault();
      turn(step[0] / 8, step[1] / 8);
    });
  }
  addEventListener("resize", () => turn(0, 0));
  show(tiles[0]);
})();
