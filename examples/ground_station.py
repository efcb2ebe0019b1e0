"""A ground station's loop: OpenCV reads a camera or a file, and the operator zooms in.

python examples/ground_station.py SOURCE [FOLDER]

Move the mouse to aim, and press Escape to leave. With a FOLDER, it saves pictures there instead.
"""

import sys
from collections import deque
from pathlib import Path

import cv2

from rs_engine import DroppedError, Engine

ZOOM = (160, 120)


def main(source, folder=None):
    camera = cv2.VideoCapture(int(source) if source.isdigit() else source)
    if not camera.isOpened():
        sys.exit("the source cannot be opened")
    width, height = (
        int(camera.get(p)) for p in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)
    )
    across, down = min(ZOOM[0], width), min(ZOOM[1], height)
    roi = [(width - across) // 2, (height - down) // 2, across, down]

    def aim(_event, x, y, *_):
        roi[0] = max(0, min(x - across // 2, width - across))
        roi[1] = max(0, min(y - down // 2, height - down))

    def show(future, number):
        if isinstance(future.exception(), DroppedError):
            return
        if folder:
            cv2.imwrite(str(Path(folder, f"{number:05}.png")), future.result())
        else:
            cv2.imshow("zoom", future.result())

    if not folder:
        cv2.namedWindow("feed")
        cv2.setMouseCallback("feed", aim)
    pending, number = deque(), 0
    with Engine("tiny", bgr=True, queue_size=1, drop_frames=not folder) as engine:
        engine.warmup(height, width, roi=roi)
        while (frame := camera.read()[1]) is not None:
            pending.append((engine.submit(frame, roi=roi), number))
            number += 1
            while pending and pending[0][0].done():
                show(*pending.popleft())
            if not folder:
                cv2.imshow("feed", frame)
                if cv2.waitKey(1) == 27:
                    break
        while pending:
            show(*pending.popleft())
        print(engine.stats)


if __name__ == "__main__":
    main(*sys.argv[1:])
