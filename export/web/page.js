const MODEL = "onnx/pipeline.fp32.onnx";
const FOLLOW = "onnx/follow.fp32.onnx";
// Of the 68 points, each contour's first and last: the jaw, brows and nose, and then the eyes and lips.
const OPEN = [[0, 16], [17, 21], [22, 26], [27, 30], [31, 35]];
const CLOSED = [[36, 41], [42, 47], [48, 59], [60, 67]];
const LONGEST_SIDE = 1920; // phones refuse a canvas as large as their photos

const [controls, button, input, status, canvas] = ["fieldset", "button", "input", "[role=status]", "canvas"].map(
  (selector) => document.querySelector(selector),
);
const context = canvas.getContext("2d", { willReadFrequently: true });
let detect, track;
let camera = null;

function say(text, isError = false) {
  status.textContent = text;
  status.classList.toggle("error", isError);
}

async function show(source, width, height, findFaces) {
  const scale = Math.min(LONGEST_SIDE / Math.max(width, height), 1);
  canvas.width = Math.ceil(width * scale);
  canvas.height = Math.ceil(height * scale);
  context.drawImage(source, 0, 0, canvas.width, canvas.height);
  const start = performance.now();
  const faces = await findFaces(context.getImageData(0, 0, canvas.width, canvas.height));
  say(`${faces.length} ${faces.length === 1 ? "face" : "faces"} in ${Math.round(performance.now() - start)} ms`);

  context.fillStyle = context.strokeStyle = "#00ff80";
  context.translate(0.5, 0.5); // the model's whole numbers are the centres of pixels
  faces.forEach(draw);
}

function draw({ points, box: [x0, , x1] }) {
  context.lineWidth = Math.max((x1 - x0) / 120, 1);
  for (const contour of points.length === 68 ? [...OPEN, ...CLOSED] : []) {
    context.beginPath();
    for (const [x, y] of points.slice(contour[0], contour[1] + 1)) context.lineTo(x, y);
    if (CLOSED.includes(contour)) context.closePath();
    context.stroke();
  }
  for (const [x, y] of points) {
    context.beginPath();
    context.arc(x, y, context.lineWidth * 2, 0, 2 * Math.PI);
    context.fill();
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
    await show(photo, photo.width, photo.height, detect);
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
      await show(video, video.videoWidth, video.videoHeight, track);
      await new Promise(requestAnimationFrame);
    }
  } catch (error) {
    stopCamera();
    controls.disabled = false;
    say(`Cannot use the camera: ${error.message}`, true);
  }
};

try {
  const { loadDetector, loadTracker } = await import("./landmarks.js");
  detect = await loadDetector(MODEL);
  track = await loadTracker(FOLLOW, detect);
  controls.disabled = false;
  say("Ready.");
} catch (error) {
  say(`Cannot load ${MODEL}, ${FOLLOW} or their runtime; README.md says how to get them. (${error.message})`, true);
}
