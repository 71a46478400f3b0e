"""The fields. docs/science.md gives the source of each constant."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from topojax.core.checks import Numbers, instance
from topojax.core.numerics import decay
from topojax.core.pytree import assign, evolve, pytree, static
from topojax.perturb.base import BASE_RATE_HZ, MAX_RATE_HZ, NODES_A_SIDE, Mode, Offset, Perturbation
from topojax_hardware import InputError

LIGHT_VARIANCE_MM2 = 0.234
MUSCIMOL_VARIANCE_MM2 = 1.17


def linear_spread_mm(current_ua: jax.Array) -> jax.Array:
    """The default decay length λ(I). It is 0 at 5.26 µA, and nothing is excited below that."""
    return 0.00505047368 * (current_ua - 5.26062113)


@pytree
class Electrical(Perturbation):
    """Microstimulation: Δr = min(30 + γ·f, 200) · exp(−d / λ(I)) Hz, and 0 if f = 0 or λ ≤ 0."""

    current_ua: Any
    frequency_hz: Any = 300.0
    frequency_gain: float = static(default=1.0, kw_only=True)
    spread_mm: Callable[[jax.Array], jax.Array] = static(default=linear_spread_mm, kw_only=True)

    method = "electrical"
    fades_with_distance = True

    def __post_init__(self) -> None:
        instance("spread_mm", self.spread_mm, Callable, "a function from current_ua to mm")
        super().__post_init__()

    def profile(self, offset: Offset, current_ua: jax.Array, frequency_hz: jax.Array) -> jax.Array:
        # A user's λ may be steep at 0, as a square root is. No current is always sham.
        spread_mm = self.spread_mm(jnp.where(current_ua <= 0, 1, current_ua))
        active = ~((current_ua <= 0) | (frequency_hz <= 0) | (spread_mm <= 0))  # NaN stays NaN
        rate_hz = self.base_rate_hz + self.frequency_gain * frequency_hz
        peak_hz = jnp.where(active, jnp.minimum(rate_hz, self.max_rate_hz), 0)
        return peak_hz * decay(offset.distance_mm, jnp.where(active, spread_mm, 1))

    def polynomial_error(self, gap_mm: jax.Array, width_mm: jax.Array) -> jax.Array:
        # The tip is the only singularity, so Bernstein's ellipse through it gives the rate. The
        # factor is the worst over all λ, found numerically.
        reach = 2 * gap_mm / width_mm
        rate = reach + jnp.sqrt(1 + reach**2)
        return jnp.where(reach > 0.8, 0.16 / rate**NODES_A_SIDE, jnp.inf)


@pytree
class _Gaussian(Perturbation):
    variance_mm2: float = static(default=LIGHT_VARIANCE_MM2, kw_only=True)

    def _bell(self, offset: Offset) -> jax.Array:
        return decay(offset.x_mm**2 + offset.y_mm**2, 2 * self.variance_mm2)

    def _bell_error(self, gap_mm: jax.Array, width_mm: jax.Array) -> jax.Array:
        # Chebyshev's remainder, with Cramér's bound on the derivative and a numerical factor.
        quarters = width_mm / (4 * self.variance_mm2**0.5)
        return 1.1e-3 * quarters**NODES_A_SIDE * decay(gap_mm**2, 4 * self.variance_mm2)


@pytree
class OptoExcitation(_Gaussian):
    """Δr = 200 · P / (P + 3 mW) · exp(−d² / 2v) Hz. An assumption: no kernel is published."""

    power_mw: Any
    half_power_mw: float = static(default=3.0, kw_only=True)

    method = "opto-excitation"
    fades_with_distance = True
    polynomial_error = _Gaussian._bell_error

    def profile(self, offset: Offset, power_mw: jax.Array) -> jax.Array:
        return self.max_rate_hz * power_mw / (power_mw + self.half_power_mw) * self._bell(offset)


@pytree
class _Suppression(_Gaussian):
    """A loss of the whole base rate is silence, so these are multiplicative fields below 0."""

    mode: Mode = static(default="multiplicative", kw_only=True)

    def __post_init__(self) -> None:
        if self.mode != "multiplicative":
            raise InputError(f"mode is {self.mode!r}, and suppression multiplies. Leave mode out.")
        super().__post_init__()


@pytree
class OptoSuppression(_Suppression):
    """Multiplies activity by max(0, 1 − P · exp(−d² / 2v)), with P in mW."""

    power_mw: Any

    method = "opto-suppression"
    fades_with_distance = True
    polynomial_error = _Gaussian._bell_error

    def profile(self, offset: Offset, power_mw: jax.Array) -> jax.Array:
        return -self.base_rate_hz * power_mw * self._bell(offset)


@pytree
class Muscimol(_Suppression):
    """Multiplies activity by max(0, 1 − V · exp(−d² / 2v)), with V in µL. Fitted at 1 µL only."""

    volume_ul: Any = 1.0
    variance_mm2: float = static(default=MUSCIMOL_VARIANCE_MM2, kw_only=True)

    method = "muscimol"
    fades_with_distance = True
    polynomial_error = _Gaussian._bell_error

    def profile(self, offset: Offset, volume_ul: jax.Array) -> jax.Array:
        return -self.base_rate_hz * volume_ul * self._bell(offset)


@pytree
class Custom(Perturbation):
    """A field of your own: `field(offset, **settings)` gives one contact's Δr in Hz.

    Every other keyword is a setting, which can be swept and optimised. The safety limits apply
    to those named `current_ua`, `frequency_hz`, `power_mw` or `volume_ul`.
    """

    field: Callable[..., jax.Array] = static()
    named: dict[str, Any] = dataclasses.field(kw_only=True)

    def __init__(
        self,
        site_mm: Numbers,
        field: Callable[..., jax.Array],
        *,
        mode: Mode = "additive",
        base_rate_hz: float = BASE_RATE_HZ,
        max_rate_hz: float = MAX_RATE_HZ,
        **settings: Numbers,
    ) -> None:
        instance("field", field, Callable, "a function of (offset, **settings)")
        for name in settings.keys() & {"x_mm", "y_mm", "latents"}:
            raise InputError(f"A setting cannot be called {name!r}. Give it another name.")
        assign(self, site_mm=site_mm, field=field, named=settings, mode=mode)
        assign(self, base_rate_hz=base_rate_hz, max_rate_hz=max_rate_hz)
        self.__post_init__()

    def profile(self, offset: Offset, **settings: jax.Array) -> jax.Array:
        return self.field(offset, **settings)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.named)

    def with_values(self, **values: Any) -> Self:
        return evolve(self, site_mm=values.pop("site_mm", self.site_mm), named=self.named | values)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["named"][name]
        except KeyError:
            raise AttributeError(f"This field has no setting {name!r}") from None
