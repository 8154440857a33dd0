// Runs one file in onnxruntime-web: node runtimes.mjs WEB_FOLDER MODEL SHAPE < pixels > outputs as JSON
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [web, model, shape] = process.argv.slice(2);
// The same WebAssembly build that the example page loads.
const ort = await import(pathToFileURL(`${web}/node_modules/onnxruntime-web/dist/ort.wasm.min.mjs`));
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(model));
const pixels = new ort.Tensor("uint8", new Uint8Array(readFileSync(0)), JSON.parse(shape));
const outputs = await session.run({ [session.inputNames[0]]: pixels });
console.log(JSON.stringify(Array.from(outputs[session.outputNames[0]].data)));
