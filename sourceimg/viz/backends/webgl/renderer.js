// WebGL renderer with a headlight and parallel projection.

const VERTEX_SHADER = `#version 300 es
uniform mat3 rotation; uniform vec3 center, zoom; uniform bool lit;
layout(location = 0) in vec3 point;
layout(location = 1) in vec3 normal;
layout(location = 2) in vec3 color;
out vec3 shadedColor;
void main() {
  float facing = abs((normal * rotation).z) / (length(normal) + 1e-20);
  shadedColor = color * (lit ? 0.35 + 0.65 * facing : 1.0);
  gl_Position = vec4(zoom * ((point - center) * rotation), 1.0);
}`;
const FRAGMENT_SHADER = `#version 300 es
precision mediump float;
uniform float opacity; in vec3 shadedColor; out vec4 pixel;
void main() { pixel = vec4(shadedColor, opacity); }`;

class Renderer {
  constructor(gl, nFrames) {
    Object.assign(this, { gl, nFrames, program: gl.createProgram(), loaded: new Map() });
    const sources = { [gl.VERTEX_SHADER]: VERTEX_SHADER, [gl.FRAGMENT_SHADER]: FRAGMENT_SHADER };
    for (const [type, source] of Object.entries(sources)) {
      const shader = gl.createShader(Number(type));
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.enable(gl.DEPTH_TEST);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.SRC_ALPHA, gl.ONE_MINUS_SRC_ALPHA);
  }

  getUniform(name) {
    return this.gl.getUniformLocation(this.program, name);
  }

  /** Bind a shape, upload the buffers that changed, and return its number of indices. */
  bindShape(shape, frame) {
    const { gl } = this;
    if (!this.loaded.has(shape)) {
      const buffers = [0, 1, 2, 3].map(() => gl.createBuffer());
      this.loaded.set(shape, { arrays: gl.createVertexArray(), buffers, frame: null });
    }
    const state = this.loaded.get(shape);
    gl.bindVertexArray(state.arrays);
    const uploadAttribute = (slot, data, type) => {
      gl.bindBuffer(gl.ARRAY_BUFFER, state.buffers[slot]);
      gl.bufferData(gl.ARRAY_BUFFER, data, gl.DYNAMIC_DRAW);
      gl.enableVertexAttribArray(slot);
      gl.vertexAttribPointer(slot, 3, type, type !== gl.FLOAT, 0, 0);
    };
    const isNew = state.frame === null;
    if (isNew || (shape.geometry && state.frame !== frame)) {
      const mesh = shape.geometry ? instanceGlyphs(shape, frame) : shape;
      uploadAttribute(0, mesh.points, gl.FLOAT);
      uploadAttribute(1, computeNormals(mesh), gl.FLOAT);
      gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, state.buffers[3]);
      gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, Uint32Array.from(mesh.triangles), gl.STATIC_DRAW);
      Object.assign(state, { nPoints: mesh.points.length / 3, nIndices: mesh.triangles.length });
    }
    const geometry = shape.geometry ?? shape;
    if (isNew || (geometry.overlay && state.frame !== frame)) {
      const repeat = shape.geometry ? geometry.points.length / 3 : 1;
      const colors = computeColors(geometry, state.nPoints, repeat, frame, this.nFrames);
      uploadAttribute(2, colors, gl.UNSIGNED_BYTE);
    }
    state.frame = frame;
    return state.nIndices;
  }

  clearCanvas() {
    const { gl } = this;
    gl.depthMask(true);
    gl.clearColor(1, 1, 1, 1);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
  }

  /** Draw into [x, y, width, height], whose shorter side spans 2 * camera.radius mm. */
  drawShapes(shapes, frame, camera, viewport, getOpacity) {
    const { gl } = this;
    const [, , width, height] = viewport;
    const scale = Math.min(width, height) / camera.radius;
    gl.viewport(...viewport);
    const rotation = [camera.right, camera.up, camera.eye].flat();
    gl.uniformMatrix3fv(this.getUniform("rotation"), false, rotation);
    gl.uniform3fv(this.getUniform("center"), camera.center);
    gl.uniform3f(this.getUniform("zoom"), scale / width, scale / height, -1 / 400);
    for (const opaque of [true, false]) {
      gl.depthMask(opaque);
      for (const shape of shapes) {
        const mesh = shape.geometry ?? shape;
        const [opacity, lit] = [getOpacity(mesh), mesh.lit];
        if (opacity >= 1 !== opaque) continue;
        gl.uniform1f(this.getUniform("opacity"), opacity);
        gl.uniform1i(this.getUniform("lit"), lit);
        gl.drawElements(gl.TRIANGLES, this.bindShape(shape, frame), gl.UNSIGNED_INT, 0);
      }
    }
  }
}
