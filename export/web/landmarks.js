// All that a page needs to go from pixels to faces.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

/** Loads a pipeline file. Gives an async function from an ImageData to its faces, most confident first. */
export async function loadDetector(url) {
  const session = await ort.InferenceSession.create(url);
  return async ({ data, width, height }) => {
    const bgr = new Uint8Array(width * height * 3);
    for (let from = 0, to = 0; to < bgr.length; from += 4, to += 3) {
      bgr[to] = data[from + 2];
      bgr[to + 1] = data[from + 1];
      bgr[to + 2] = data[from];
    }
    const result = await session.run({ image: new ort.Tensor("uint8", bgr, [height, width, 3]) });
    const [faces, count] = result.scores.dims;
    const row = (tensor, index, length) => Array.from(tensor.data.slice(index * length, (index + 1) * length));
    return Array.from({ length: faces }, (_, face) => ({
      points: Array.from({ length: count }, (_, point) => row(result.points, face * count + point, 2)),
      scores: row(result.scores, face, count),
      box: row(result.boxes, face, 4),
      confidence: result.confidence.data[face],
    }));
  };
}
