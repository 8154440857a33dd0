// All that a page needs to go from pixels to faces.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

const SEARCH_EVERY = 15; // frames between searches for new faces

/** Loads a pipeline file. Gives an async function from an ImageData to its faces, most confident first. */
export async function loadDetector(url) {
  const session = await ort.InferenceSession.create(url);
  return async (pixels) => facesOf(await session.run({ image: imageOf(pixels) }));
}

/** Loads a follow file. Gives an async function from each frame of a video to its faces, which seldom calls `detect`. */
export async function loadTracker(url, detect) {
  const session = await ort.InferenceSession.create(url);
  let faces = [];
  let frame = 0;
  return async (pixels) => {
    const before = faces.length;
    if (before) {
      const points = faces.flatMap((face) => face.points.flat());
      const previous = new ort.Tensor("float32", points, [before, faces[0].points.length, 2]);
      faces = facesOf(await session.run({ image: imageOf(pixels), previous }));
    }
    if (frame++ % SEARCH_EVERY === 0 || faces.length < Math.max(before, 1)) {
      const found = await detect(pixels);
      if (found.length > faces.length) faces = found;
    }
    return faces;
  };
}

function imageOf({ data, width, height }) {
  const bgr = new Uint8Array(width * height * 3);
  for (let from = 0, to = 0; to < bgr.length; from += 4, to += 3) {
    bgr[to] = data[from + 2];
    bgr[to + 1] = data[from + 1];
    bgr[to + 2] = data[from];
  }
  return new ort.Tensor("uint8", bgr, [height, width, 3]);
}

function facesOf(result) {
  const [faces, count] = result.scores.dims;
  const row = (tensor, index, length) => Array.from(tensor.data.slice(index * length, (index + 1) * length));
  return Array.from({ length: faces }, (_, face) => ({
    points: Array.from({ length: count }, (_, point) => row(result.points, face * count + point, 2)),
    scores: row(result.scores, face, count),
    box: row(result.boxes, face, 4),
    confidence: result.confidence.data[face],
  }));
}
