"""What all perturbations share: contacts, candidate axes, and how a field acts on activity."""

import dataclasses
import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from topojax.core.checks import Array, Numbers, floats, instance, namespace, one_of, owned, positive
from topojax.core.numerics import length_mm
from topojax.core.pytree import assign, evolve, is_staged, pytree, static
from topojax.sheet.geometry import Sheet
from topojax_hardware import InputError, Limits
from topojax_hardware.plan import Method

BASE_RATE_HZ = 30.0
MAX_RATE_HZ = 200.0
MODES = ("additive", "multiplicative")
DOSES = tuple(Limits().per_contact)
UNROLLED_CONTACTS = 8
NODES_A_SIDE = 10

Mode = Literal["additive", "multiplicative"]
ContactArrays = Mapping[str, Any]
"""A contact's settings by name, with its place under "x_mm" and "y_mm"."""


class Offset(NamedTuple):
    """From a contact to units. `distance_mm` has a finite gradient on top of a unit."""

    x_mm: jax.Array
    y_mm: jax.Array
    distance_mm: jax.Array


@pytree
class Perturbation:
    """Contacts that act together, with any leading axes of alternative candidates.

    `site_mm` is `(..., contact, 2)`, and each setting is broadcast to `(..., contact)`.
    """

    site_mm: Float[Array, "... contact 2"]
    mode: Mode = static(default="additive", kw_only=True)
    base_rate_hz: float = static(default=BASE_RATE_HZ, kw_only=True)
    max_rate_hz: float = static(default=MAX_RATE_HZ, kw_only=True)
    axes: tuple[str, ...] = static(default=(), init=False)
    """What each candidate axis runs over, where `product` made them."""

    method: ClassVar[Method] = "custom"
    fades_with_distance: ClassVar[bool] = False
    """Whether the field depends on distance alone and only weakens with it."""

    def __init_subclass__(cls) -> None:
        def generations_to(*names: str) -> int:
            return next(i for i, kind in enumerate(cls.__mro__) if vars(kind).keys() & names)

        # A parent's promises do not hold for another field, whether the class or a mixin brings it.
        to_field = generations_to("profile", "contact_hz", "summed_hz", "field_at")
        for promise in ("fades_with_distance", "polynomial_error"):
            if generations_to(promise) > to_field:
                setattr(cls, promise, vars(Perturbation)[promise])

    def profile(self, offset: Offset, *settings: Any, **named: Any) -> jax.Array:
        """One contact's change of firing rate in Hz, elementwise."""
        raise NotImplementedError

    def polynomial_error(self, gap_mm: jax.Array, width_mm: jax.Array) -> jax.Array:
        """A bound, as a share of the peak, on how far one contact's field is from a polynomial.

        That is the one through `NODES_A_SIDE`² Chebyshev nodes of a box with no side over
        `width_mm`, at `gap_mm` from the contact. It must hold at every dose.
        """
        return jnp.full_like(gap_mm, jnp.inf)

    def __post_init__(self) -> None:
        one_of("mode", self.mode, MODES)
        for field in dataclasses.fields(self):
            if field.type is float:
                assign(self, **{field.name: positive(field.name, getattr(self, field.name))})
        sites = owned(floats("site_mm", self.site_mm, "..., contact, 2"))
        checked = {
            name: _spread(name, _setting(name, value), sites.shape[:-1], "candidate and contact")
            for name, value in self.settings.items()
        }
        assign(self, **vars(self.with_values(site_mm=sites, **checked)) | {"axes": ()})

    @classmethod
    def each(cls, site_mm: Numbers, *doses: Any, **options: Any) -> Self:
        """A single-contact candidate for each row of `(n, 2)`. A setting is a scalar or `(n,)`."""
        sites = floats("site_mm", site_mm, "..., 2")
        sites = floats("site_mm", sites[None] if sites.ndim == 1 else sites, "n, 2")
        settings, constants = cls._split(doses, options)
        for name, value in settings.items():
            settings[name] = _spread(name, value, (len(sites),), "site")[:, None]
        return cls(sites[:, None], **settings, **constants)

    @classmethod
    def product(cls, site_mm: Numbers, *doses: Any, **options: Any) -> Self:
        """Every combination of sites and listed settings, with one candidate axis for each.

        The combinations are views, so they take no memory.
        """
        sites = owned(floats("site_mm", site_mm, "site, 2"))
        settings, constants = cls._split(doses, options)
        listed = [name for name, value in settings.items() if value.ndim]
        shape = (len(sites), *(len(floats(n, settings[n], "value")) for n in listed), 1)
        for axis, name in enumerate(listed):
            settings[name] = settings[name].reshape(-1, *[1] * (len(listed) - axis))
        sites = sites.reshape(len(sites), *[1] * (len(listed) + 1), 2)
        placeholders: dict[str, Any] = dict.fromkeys(settings, 0.0)
        small = cls(sites, **placeholders, **constants)  # checks the constants, and adds defaults
        spread = {k: _broadcast(v, shape) for k, v in (small.settings | settings).items()}
        grid = small.with_values(site_mm=_broadcast(sites, (*shape, 2)), **spread)
        return evolve(grid, axes=("site", *listed))

    @classmethod
    def _split(cls, doses: Any, options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Arguments as checked settings, which are arrays, and constants, which are not."""
        fields = dataclasses.fields(cls)
        positional = [field.name for field in fields if not field.kw_only and field.init][1:]
        given = dict(zip(positional[: len(doses)], doses, strict=True), **options)
        try:
            inspect.signature(cls).bind(None, **given)
        except TypeError as error:
            raise InputError(f"{cls.__name__}: {error}. Give {', '.join(positional)}.") from None
        constant = {field.name for field in fields if field.metadata.get("static")}
        settings = {k: _setting(k, v) for k, v in given.items() if k not in constant}
        return settings, {name: value for name, value in given.items() if name in constant}

    @property
    def settings(self) -> dict[str, Any]:
        """Each contact's arrays other than its site, by name."""
        arrays = (field for field in dataclasses.fields(self) if not field.metadata.get("static"))
        return {f.name: getattr(self, f.name) for f in arrays if f.name != "site_mm"}

    @property
    def values(self) -> dict[str, Any]:
        """`site_mm` and the settings: all that `optimize` can change."""
        return {"site_mm": self.site_mm, **self.settings}

    def with_values(self, **values: Any) -> Self:
        """A copy with arrays of the same shapes in place of some of `values`, unchecked."""
        return evolve(self, **values)

    def replace(self, **values: Numbers) -> Self:
        """A copy with some of `values` changed, checked and broadcast as in the constructor."""
        for name in values:
            one_of("setting", name, self.values)
        changed = self.with_values(**values)
        changed.__post_init__()
        return changed

    @property
    def shape(self) -> tuple[int, ...]:
        """The candidate axes."""
        return self.site_mm.shape[:-2]

    @property
    def size(self) -> int:
        """The number of candidates."""
        return math.prod(self.shape)

    @property
    def contact_count(self) -> int:
        return self.site_mm.shape[-2]

    def __getitem__(self, index: Any) -> Self:
        """Index the candidate axes, never the contacts."""
        np.broadcast_to(0, self.shape)[index]  # raises if the index reaches further
        index = index if isinstance(index, tuple) else (index,)
        picked = {name: value[*index, :] for name, value in self.settings.items()}
        return evolve(self.with_values(site_mm=self.site_mm[*index, :, :], **picked), axes=())

    def take(self, rows: slice | np.ndarray) -> Self:
        """`flat()[rows]`, without laying out every combination of a product."""
        if len(self.shape) < 2:  # a slice of these costs nothing, which keeps a GPU fed
            return self.flat()[rows]
        indices = np.arange(*rows.indices(self.size)) if isinstance(rows, slice) else rows
        return self[np.unravel_index(indices, self.shape)]

    def flat(self) -> Self:
        """The same candidates on one axis."""
        lead = len(self.shape)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[lead:]), evolve(self, axes=()))

    def contact_arrays(self) -> ContactArrays:
        """Place and settings with the contact axis first, as `(contact, ...)`."""
        arrays = {"x_mm": self.site_mm[..., 0], "y_mm": self.site_mm[..., 1], **self.settings}
        return {name: jnp.moveaxis(value, -1, 0) for name, value in arrays.items()}

    def contact_hz(self, contact: ContactArrays, x_mm: Array, y_mm: Array) -> jax.Array:
        """The field of one contact in each candidate, at units: `(..., unit)`."""
        settings = {name: value[..., None] for name, value in contact.items()}
        dx_mm, dy_mm = x_mm - settings.pop("x_mm"), y_mm - settings.pop("y_mm")
        rate_hz = self.profile(Offset(dx_mm, dy_mm, length_mm(dx_mm, dy_mm)), **settings)
        if jnp.shape(rate_hz) != dx_mm.shape:
            raise InputError(
                f"The field has shape {jnp.shape(rate_hz)} for offsets of shape {dx_mm.shape}. "
                "Write it elementwise, with one rate for each offset."
            )
        return rate_hz

    def summed_hz(self, contacts: Iterable[ContactArrays], x_mm: Array, y_mm: Array) -> jax.Array:
        """The field of several contacts. The XLA path and the Pallas kernel both call this."""
        first, *others = (self.contact_hz(contact, x_mm, y_mm) for contact in contacts)
        return self.capped(sum(others, first))

    def capped(self, total_hz: jax.Array) -> jax.Array:
        """The sum of contacts' fields, within what a unit can fire."""
        # `where`, not `minimum`, which would halve the gradient of a field that is at the cap.
        total_hz = jnp.where(total_hz > self.max_rate_hz, self.max_rate_hz, total_hz)
        if self.mode == "additive":
            return total_hz
        return jnp.where(total_hz < -self.base_rate_hz, -self.base_rate_hz, total_hz)  # silence

    def field_at(self, x_mm: Array, y_mm: Array) -> Float[jax.Array, "... unit"]:
        """The change of firing rate in Hz at units, summed over contacts and capped."""
        arrays = self.contact_arrays()
        if self.contact_count <= UNROLLED_CONTACTS:
            contacts = ({k: v[i] for k, v in arrays.items()} for i in range(self.contact_count))
            return self.summed_hz(contacts, x_mm, y_mm)

        @jax.checkpoint
        def add(total_hz: jax.Array, contact: ContactArrays) -> tuple[jax.Array, None]:
            return total_hz + self.contact_hz(contact, x_mm, y_mm), None

        zero = jnp.zeros((*self.shape, len(x_mm)), self.site_mm.dtype)
        return self.capped(jax.lax.scan(add, zero, arrays)[0])

    def field_hz(self, sheet: Sheet) -> Float[jax.Array, "... unit"]:
        """The change of firing rate of every unit of a sheet."""
        sheet.check_sites(self.site_mm)
        return self.field_at(sheet.positions_mm[:, 0], sheet.positions_mm[:, 1])

    def change_per_hz(self, activations: Array, activation_per_hz: Numbers) -> Any:
        """What 1 Hz of field adds to activations. The two modes differ in nothing else."""
        return activation_per_hz if self.mode == "additive" else activations / self.base_rate_hz

    def apply(
        self, activations: Numbers, sheet: Sheet, activation_per_hz: Numbers
    ) -> Float[jax.Array, "... unit"]:
        """Perturbed activations: the candidate axes, then the axes of `activations`."""
        values = floats("activations", activations, "..., unit")
        sheet.check_activations("activations", values)
        scale = floats("activation_per_hz", activation_per_hz, "", low=0)
        field_hz = self.field_hz(sheet).reshape(*self.shape, *[1] * (values.ndim - 1), -1)
        return values + field_hz * self.change_per_hz(values, scale)


def check_perturbation(name: str, value: Any, sheet: Sheet) -> None:
    """Refuse what is not a perturbation on this sheet, or has a field that cannot be tiled."""
    remedy = "a perturbation, such as Electrical.each(site_mm, current_ua=50) or a result's top(1)"
    instance(name, value, Perturbation, remedy)
    sheet.check_sites(value.site_mm)
    if value.fades_with_distance or is_staged(value):
        return
    try:
        whole_hz, part_hz = _probe(jax.device_get(value)[(0,) * len(value.shape)])
    except TypeError as error:  # JAX's errors for NumPy on traced values are among these
        raise InputError(
            f"The field cannot be run: {str(error).splitlines()[0]}. Write it with jax.numpy, as "
            f"a function of offset and {list(value.settings)}."
        ) from error
    if not np.allclose(whole_hz, part_hz, rtol=1e-3, atol=1e-5, equal_nan=True):
        raise InputError(
            "The field at one unit depends on the other units, as with max() or sum(). Write it "
            "elementwise: it is computed for a tile of units at a time."
        )


@jax.jit
def _probe(candidate: Perturbation) -> tuple[jax.Array, jax.Array]:
    """The field at every other one of some points, computed with the rest and without them."""
    x_mm, y_mm = candidate.site_mm[0, :, None] + np.geomspace(0.01, 3, 16) * np.array([[1], [0.5]])
    return candidate.field_at(x_mm, y_mm)[1::2], candidate.field_at(x_mm[1::2], y_mm[1::2])


def _setting(name: str, value: Any) -> Any:
    return owned(floats(name, value, low=0 if name in DOSES else -np.inf))


def _broadcast(value: Any, shape: tuple[int, ...]) -> Any:
    return namespace(value).broadcast_to(value, shape)


def _spread(name: str, value: Any, shape: tuple[int, ...], owner: str) -> Any:
    try:
        return _broadcast(value, shape)
    except (ValueError, TypeError):
        raise InputError(
            f"{name} has shape {value.shape}. Give one number, or one for each {owner}: {shape}."
        ) from None
