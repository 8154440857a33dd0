"""Print the landmarks of every face in a photo: python points.py pipeline.fp32.onnx PHOTO"""

import sys

import cv2
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
if (image := cv2.imread(sys.argv[2])) is None:
    sys.exit(f"cannot read the photo {sys.argv[2]}")
print(session.run(["points"], {"image": image})[0].tolist())
