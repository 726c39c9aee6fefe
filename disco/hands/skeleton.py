"""NYU's 36 labelled joints, and the 14 that are scored.

The 36 are six for each finger, tip first, in the order of `FINGERS`; then six on the palm.
"""

FINGERS = ("pinky", "ring", "middle", "index", "thumb")
NUM_LABELLED = 36
WRIST_PINKY_SIDE, WRIST_THUMB_SIDE, PALM, PALM_PINKY_SIDE, PALM_HEEL, WRIST = range(30, 36)

SCORED = {
    "pinky tip": 0,
    "pinky mid": 3,
    "ring tip": 6,
    "ring mid": 9,
    "middle tip": 12,
    "middle mid": 15,
    "index tip": 18,
    "index mid": 21,
    "thumb tip": 24,
    "thumb mid": 25,
    "thumb root": 27,
    "palm left": 30,
    "palm right": 31,
    "palm": 32,
}
SCORED_JOINTS = list(SCORED.values())
NUM_SCORED = len(SCORED)

POSE_SCALE = 0.2
"""About the standard deviation of a joint's coordinates in its cube, which runs from −1 to 1."""

CHAINS = ((0, 1, 13), (2, 3, 13), (4, 5, 13), (6, 7, 13), (8, 9, 10, 13), (11, 13, 12))
"""The lines that draw a skeleton, as indices into the scored joints."""
