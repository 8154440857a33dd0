// Runs one file in onnxruntime-web: node runtimes.mjs WEB_FOLDER MODEL < inputs > first output, both as JSON
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [web, model] = process.argv.slice(2);
// The same WebAssembly build that the example page loads.
const ort = await import(pathToFileURL(`${web}/node_modules/onnxruntime-web/dist/ort.wasm.min.mjs`));
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(model));
const inputs = Object.entries(JSON.parse(readFileSync(0))).map(([name, parts]) => [name, new ort.Tensor(...parts)]);
const outputs = await session.run(Object.fromEntries(inputs));
console.log(JSON.stringify(Array.from(outputs[session.outputNames[0]].data)));
