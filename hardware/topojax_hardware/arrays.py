"""Array maps: which channel is where."""

import msgspec


class Electrode(msgspec.Struct, frozen=True, kw_only=True):
    """x runs to the right and y upwards, as the map's maker views the array."""

    channel: int
    x_mm: float
    y_mm: float
    label: str = ""


class ArrayMap(msgspec.Struct, frozen=True, kw_only=True):
    """One rigid array, with its electrodes in the order of their channels."""

    name: str
    electrodes: tuple[Electrode, ...]

    @property
    def channels(self) -> tuple[int, ...]:
        return tuple(electrode.channel for electrode in self.electrodes)

    @property
    def positions_mm(self) -> tuple[tuple[float, float], ...]:
        return tuple((electrode.x_mm, electrode.y_mm) for electrode in self.electrodes)
