// Vector algebra, and per-frame geometry of the shapes in scene_data.py. Arrays are flattened.

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [
  a[1] * b[2] - a[2] * b[1],
  a[2] * b[0] - a[0] * b[2],
  a[0] * b[1] - a[1] * b[0],
];
const subtract = (a, b) => [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
const normalize = (a) => a.map((value) => value / Math.hypot(...a));
const getVector = (array, index) => [array[3 * index], array[3 * index + 1], array[3 * index + 2]];

/** Rotate the orthonormal vectors a and b by `angle` in their plane. */
function rotateAxes(a, b, angle) {
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return [a.map((v, i) => cos * v + sin * b[i]), b.map((v, i) => cos * v - sin * a[i])];
}

/** Return one frame (`width` numbers) of a time-varying or constant array. */
function getFrame(rows, width, frame) {
  const start = rows.length > width ? frame * width : 0;
  return rows.subarray(start, start + width);
}

/** Return the points and triangles of all instances of a glyph. */
function instanceGlyphs({ geometry, positions, sizes, directions }, frame) {
  const [count, pointCount] = [positions.length / 3, geometry.points.length / 3];
  const points = new Float32Array(count * geometry.points.length);
  const triangles = new Uint32Array(count * geometry.triangles.length);
  const [lengths, axes] = [getFrame(sizes, count, frame), getFrame(directions, 3 * count, frame)];
  for (let n = 0; n < count; n++) {
    const zAxis = getVector(axes, n);
    const xAxis = normalize(cross(zAxis, Math.abs(zAxis[0]) < 0.9 ? [1, 0, 0] : [0, 1, 0]));
    const yAxis = cross(zAxis, xAxis);
    for (let point = 0; point < pointCount; point++) {
      const local = getVector(geometry.points, point);
      for (let i = 0; i < 3; i++) {
        const offset = dot(local, [xAxis[i], yAxis[i], zAxis[i]]);
        points[3 * (n * pointCount + point) + i] = positions[3 * n + i] + lengths[n] * offset;
      }
    }
    const first = n * geometry.triangles.length;
    geometry.triangles.forEach((corner, i) => (triangles[first + i] = corner + n * pointCount));
  }
  return { points, triangles };
}

function computeNormals({ points, triangles }) {
  const sums = new Float32Array(points.length);
  for (let index = 0; index < triangles.length / 3; index++) {
    const corners = getVector(triangles, index);
    const [a, b, c] = corners.map((corner) => getVector(points, corner));
    const face = cross(subtract(b, a), subtract(c, a));
    for (const corner of corners) for (let i = 0; i < 3; i++) sums[3 * corner + i] += face[i];
  }
  return sums;
}

/** Return RGB bytes for `count` points; each `repeat` consecutive points have one location. */
function computeColors({ color, shading, overlay }, count, repeat, frame, nFrames) {
  const base = [1, 3, 5].map((start) => parseInt(color.slice(start, start + 2), 16));
  const bytes = new Uint8Array(3 * count);
  const values = overlay && getFrame(overlay.values, overlay.values.length / nFrames, frame);
  for (let point = 0; point < count; point++) {
    const value = values?.[overlay.location_indices[Math.floor(point / repeat)]];
    if (value !== undefined && Math.abs(value) >= overlay.scale.threshold) {
      const { low, high, colors: ramp } = overlay.scale;
      const fraction = Math.min(Math.max((value - low) / (high - low), 0), 1);
      bytes.set(getVector(ramp, Math.round(fraction * (ramp.length / 3 - 1))), 3 * point);
    } else {
      const brightness = shading ? shading[point] / 255 : 1;
      for (let i = 0; i < 3; i++) bytes[3 * point + i] = base[i] * brightness;
    }
  }
  return bytes;
}
