"""The inner loop of the hand renderer. It is apart, so that the rest imports without Numba."""

import math

from numpy.typing import NDArray

from disco.jit import kernel

Point = tuple[float, float, float]


@kernel
def draw_capsule(
    depth: NDArray,
    xs: NDArray,
    ys: NDArray,
    start: Point,
    end: Point,
    radius: float,
    box: tuple[int, int, int, int],
) -> None:
    """Lowers each depth in the box to the t at which its ray t · (x, y, 1) enters the capsule."""

    def dot(a: Point, b: Point) -> float:
        return a[0] * b[0] + (a[1] * b[1] + a[2] * b[2])

    def minus(a: Point, factor: float, b: Point) -> Point:
        return a[0] - factor * b[0], a[1] - factor * b[1], a[2] - factor * b[2]

    def entry(squared: float, ray: Point, centre: Point) -> float:
        half_b = dot(ray, centre)
        discriminant = half_b * half_b - squared * (dot(centre, centre) - radius**2)
        return (half_b - math.sqrt(discriminant)) / squared if discriminant >= 0 else math.inf

    bone = minus(end, 1, start)
    length = math.sqrt(dot(bone, bone))
    axis = bone[0] / length, bone[1] / length, bone[2] / length
    offset = dot(start, axis)
    across = minus(start, offset, axis)
    left, top, right, bottom = box
    for row in range(top, bottom):
        for column in range(left, right):
            ray = xs[column], ys[row], 1.0
            squared, along = dot(ray, ray), dot(ray, axis)
            nearest = min(entry(squared, ray, start), entry(squared, ray, end))
            side = entry(squared - along * along, ray, across)
            if 0 <= side * along - offset <= length:
                nearest = min(nearest, side)
            depth[row, column] = min(depth[row, column], nearest)
