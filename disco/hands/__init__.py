"""Hand pose from depth images, in the conventions of the NYU Hand Pose data set."""

from disco.hands.camera import Camera, uvd_to_xyz, xyz_to_uvd
from disco.hands.depth import crop_cube, find_centre, read_depth

__all__ = ["Camera", "crop_cube", "find_centre", "read_depth", "uvd_to_xyz", "xyz_to_uvd"]
