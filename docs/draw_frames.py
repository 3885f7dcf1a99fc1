"""Draws the pictures of conventions.md: `python docs/draw_frames.py`. World axes come from the vocabulary."""

from pathlib import Path

import numpy as np

from truepose.frames import world_frame
from truepose.schemas.skeletons import HAND_LAYOUTS

WIDTH, HEIGHT, PIXELS_PER_M = 230, 270, 95
AXIS_COLOURS = {"X": "#c62828", "Y": "#2e7d32", "Z": "#1565c0"}
GREY, LEFT, INK = "#9aa0a6", "#64a8ff", "#202124"

# In the capture frame. The person faces forward, away from the reader, with the floor at 0.
PELVIS, TORSO, NECK, HEAD = (0, 0.92, 0), (0, 1.2, 0), (0, 1.45, 0), (0, 1.6, 0)
RIGHT_ARM = np.array([NECK, (0.2, 1.42, 0), (0.3, 1.15, 0), (0.34, 0.92, -0.08)])
RIGHT_LEG = np.array([PELVIS, (0.11, 0.88, 0), (0.13, 0.48, 0), (0.13, 0.06, 0), (0.13, 0.02, -0.24)])


class Panel:
    """An oblique view in which forward leads up and to the right."""

    def __init__(self, title, *notes):
        self.parts = []
        self.text((WIDTH / 2, 20), title, weight="bold", size=13)
        for row, note in enumerate(notes):
            self.text((WIDTH / 2, HEIGHT - 22 + 15 * row), note)

    def pixel(self, point):
        x, y, z = point
        return WIDTH / 2 + PIXELS_PER_M * (x - 0.62 * z), HEIGHT - 58 - PIXELS_PER_M * (y - 0.42 * z)

    def text(self, pixel, words, colour=INK, weight="normal", size=11):
        style = f'fill="{colour}" font-weight="{weight}" font-size="{size}"'
        self.parts.append(f'<text x="{pixel[0]:.0f}" y="{pixel[1]:.0f}" {style}>{words}</text>')

    def label(self, point, words, colour=INK, size=11):
        self.text(np.add(self.pixel(point), (0, 4)), words, colour, size=size)

    def line(self, points, colour=GREY, width=3, fill="none"):
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y in map(self.pixel, points))
        self.parts.append(f'<polyline points="{path}" stroke="{colour}" stroke-width="{width}" fill="{fill}"/>')

    def dot(self, point, radius=3, colour=INK):
        x, y = self.pixel(point)
        self.parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{radius}" fill="{colour}"/>')

    def arrow(self, start, end, name="", colour=INK):
        self.line([start, end], colour, 2)
        tip = np.array(self.pixel(end))
        along = (tip - self.pixel(start)) / np.linalg.norm(tip - self.pixel(start))
        across = np.array([-along[1], along[0]])
        corners = (tip + 3 * along, tip - 6 * along + 4 * across, tip - 6 * along - 4 * across)
        self.parts.append(f'<polygon points="{" ".join(f"{x:.0f},{y:.0f}" for x, y in corners)}" fill="{colour}"/>')
        if name:
            self.text(tip + 12 * along + (0, 4), name, colour, "bold")

    def axes(self, origin, directions, length=0.42):
        for (name, colour), direction in zip(AXIS_COLOURS.items(), directions, strict=True):
            self.arrow(origin, np.add(origin, np.multiply(direction, length)), name, colour)
        self.dot(origin)

    def person(self, x=0.0):
        place = np.array([x, 0, 0])
        self.line([(-0.9, 0, 0.3), (0.65, 0, 0.3), (0.65, 0, -0.5), (-0.9, 0, -0.5)], "none", fill="#eef0f2")
        self.line(np.array([PELVIS, HEAD]) + place)
        self.dot(HEAD + place, 9, GREY)
        for limb in (RIGHT_ARM, RIGHT_LEG):
            self.line(limb + place)
            self.line(limb * (-1, 1, 1) + place, LEFT)
        return self


def world(name, title, origin=(0.4, 0.8, 0), note=None):
    frame = world_frame(name)
    hand = "right-handed" if frame.is_right_handed else "left-handed"
    panel = Panel(title, ", ".join(frame.axes), note or hand).person(-0.62)
    panel.axes(origin, frame.from_capture)
    return panel


def body():
    panel = Panel("body", "at the torso: X left, Y up, Z front").person()
    panel.axes(TORSO, world_frame("body").from_capture, 0.6)
    return panel


def pelvis():
    panel = Panel("SMPL-X translation", "pelvis = transl + scale · rest pelvis").person(0.35)
    origin, model, joint = (-0.8, 0.4, 0), (0.35, 1.27, 0), (0.35, 0.92, 0)
    panel.arrow(origin, model, colour=AXIS_COLOURS["Z"])
    panel.arrow(model, joint, colour=AXIS_COLOURS["X"])
    panel.arrow(origin, joint)
    panel.dot(origin)
    panel.label((-0.42, 0.92, 0), "transl", AXIS_COLOURS["Z"])
    panel.label((-0.1, 0.56, 0), "pelvis")
    panel.label((0.51, 1.1, 0), "rest", AXIS_COLOURS["X"])
    panel.label((-0.8, 0.27, 0), "world origin")
    return panel


def mount():
    panel = Panel("joint and tracker", "the mount is joint_from_tracker")
    joint, tracker = (-0.35, 0.45, 0), (0.35, 1.15, 0)
    panel.line([(-1.05, 0.3, 0), joint], LEFT, 10)
    panel.arrow(joint, (0.3, 1.1, 0), colour=GREY)
    panel.axes(joint, np.eye(3))
    panel.axes(tracker, [(0.87, -0.5, 0), (0.5, 0.87, 0), (0, 0, 1)])
    panel.label((-0.2, 0.27, 0), "joint")
    panel.label((0.02, 1.27, 0), "tracker")
    panel.label((0.25, 0.75, 0), "offset a", GREY)
    return panel


def segments():
    panel = Panel("segment", "X right, Y forward, Z along the bone").person(-0.2)
    panel.axes(RIGHT_LEG[2] - (0.2, 0, 0), world_frame("z_up").from_capture, 0.34)
    panel.label((0.55, 0.3, 0), "right thigh")
    return panel


def camera():
    panel = Panel("camera", "X right, Y down, Z into the picture", "a crop of the top lowers cy")
    centre, picture = np.array([-0.6, 0.75, 0]), np.array([(-0.5, 0.3), (0.5, 0.3), (0.5, -0.3), (-0.5, -0.3)])
    corners = centre + np.c_[picture, np.full(4, -1.5)]
    panel.line([*corners, corners[0]], GREY, 1, "#eef0f2")
    panel.line([*corners[:2], *(corners[1::-1] - (0, 0.09, 0))], "none", fill=LEFT)
    for corner in corners:
        panel.line([centre, corner], GREY, 0.5)
    panel.axes(centre, world_frame("opencv").from_capture, 0.45)
    panel.dot(corners.mean(axis=0))
    panel.label(corners.mean(axis=0) + np.array([0.22, -0.1, 0]), "cx, cy")
    return panel


def hand():
    panel = Panel("wrist", "21 nodes, from the wrist", "a right hand, seen from its back")
    points = [(0.1, 0.0, 0), *((-0.2 - 0.2 * step, 0.2 + 0.2 * step, 0) for step in range(4))]
    for finger, length in enumerate((0.25, 0.28, 0.25, 0.19)):
        points += [(-0.25 + 0.28 * finger + 0.05 * (finger - 1) * step, 0.85 + length * step, 0) for step in range(4)]
    for node, parent in list(enumerate(HAND_LAYOUTS["wuji21"].parents))[1:]:
        panel.line([points[parent], points[node]], GREY, 2)
    for node, point in enumerate(points):
        panel.dot(point, 8, "#eef0f2")
        panel.label(point, node, size=10)
    return panel


def save(name, panels, columns=4):
    width, height = WIDTH * min(columns, len(panels)), HEIGHT * -(-len(panels) // columns)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" text-anchor="middle" stroke-linejoin="round" stroke-linecap="round">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        lines += [f'<g transform="translate({column * WIDTH} {row * HEIGHT})">', *panel.parts, "</g>"]
    (Path(__file__).parent / "figures" / f"{name}.svg").write_text("\n".join([*lines, "</svg>\n"]), encoding="utf-8")


if __name__ == "__main__":
    titles = {
        "capture": "capture",
        "blender": "blender",
        "ros": "ros",
        "opencv": "opencv, azure_kinect",
        "kinect_v2": "kinect_v2",
        "unity": "unity, openni",
        "unreal": "unreal",
    }
    worlds = [world(name, title) for name, title in titles.items()]
    worlds.insert(2, world("display", "display", (0.3, 0, 0), "right-handed, floor at 0"))
    save("world-frames", worlds)
    save("body-frames", [body(), pelvis(), segments()])
    save("worn-frames", [mount(), hand(), camera()])
