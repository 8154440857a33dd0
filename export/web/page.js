const MODEL = "onnx/pipeline.fp32.onnx";
const LONGEST_SIDE = 1920; // phones refuse a canvas as large as their photos

const [controls, button, input, status, canvas] = ["fieldset", "button", "input", "[role=status]", "canvas"].map(
  (selector) => document.querySelector(selector),
);
const context = canvas.getContext("2d", { willReadFrequently: true });
let detect;
let camera = null;

function say(text, isError = false) {
  status.textContent = text;
  status.classList.toggle("error", isError);
}

async function show(source, width, height) {
  const scale = Math.min(LONGEST_SIDE / Math.max(width, height), 1);
  canvas.width = Math.ceil(width * scale);
  canvas.height = Math.ceil(height * scale);
  context.drawImage(source, 0, 0, canvas.width, canvas.height);
  const start = performance.now();
  const faces = await detect(context.getImageData(0, 0, canvas.width, canvas.height));
  say(`${faces.length} ${faces.length === 1 ? "face" : "faces"} in ${Math.round(performance.now() - start)} ms`);

  context.fillStyle = context.strokeStyle = "#00ff80";
  context.translate(0.5, 0.5); // the model's whole numbers are the centres of pixels
  for (const { points, box: [x0, y0, x1, y1] } of faces) {
    const radius = Math.max((x1 - x0) / 70, 1);
    context.lineWidth = radius / 2;
    context.strokeRect(x0, y0, x1 - x0, y1 - y0);
    for (const [x, y] of points) {
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
    }
  }
}

function stopCamera() {
  camera?.getTracks().forEach((track) => track.stop());
  camera = null;
  button.textContent = "Start the camera";
}

input.onchange = async () => {
  const [file] = input.files;
  if (!file) return;
  stopCamera();
  try {
    const photo = await createImageBitmap(file);
    await show(photo, photo.width, photo.height);
  } catch (error) {
    canvas.width = canvas.height = 0;
    say(`Cannot use ${file.name}: ${error.message}`, true);
  }
};

button.onclick = async () => {
  if (camera) return stopCamera();
  if (!isSecureContext) return say("Browsers give the camera only to pages on localhost or HTTPS.", true);
  controls.disabled = true;
  try {
    const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
    const stream = (video.srcObject = camera = await navigator.mediaDevices.getUserMedia({ video: true }));
    await video.play();
    button.textContent = "Stop the camera";
    input.value = "";
    controls.disabled = false;
    while (camera === stream) {
      await show(video, video.videoWidth, video.videoHeight);
      await new Promise(requestAnimationFrame);
    }
  } catch (error) {
    stopCamera();
    controls.disabled = false;
    say(`Cannot use the camera: ${error.message}`, true);
  }
};

try {
  detect = await (await import("./landmarks.js")).loadDetector(MODEL);
  controls.disabled = false;
  say("Ready.");
} catch (error) {
  say(`Cannot load ${MODEL} or its runtime; README.md says how to get both. (${error.message})`, true);
}
