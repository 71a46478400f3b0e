"""Arm a stimulator for the length of a block, and disarm it whatever happens."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from topojax_hardware.devices import CereStim, IntanRhx
from topojax_hardware.drivers import Stimulator, log
from topojax_hardware.drivers.cerestim import CereStimClient
from topojax_hardware.drivers.rhx import RhxClient
from topojax_hardware.errors import DeviceError, InputError, MayBeArmedError
from topojax_hardware.ledger import Ledger
from topojax_hardware.rig import Rig
from topojax_hardware.safety import Program


def connect(rig: Rig, port: int | None = None) -> Stimulator:
    """Open the rig's stimulator, and change nothing. `port` replaces the rig file's."""
    device = rig.stimulator
    if isinstance(device, IntanRhx):
        if (port := port or device.port) is None:
            raise InputError(f"{rig.path} has no port in [stimulator]. Give RHX's command port.")
        return RhxClient(device.host, port)
    if not isinstance(device, CereStim):
        raise InputError(
            f"topojax does not connect to {device.kind}. Run the files from `topojax export`."
        )
    if device.simulated:
        raise InputError(
            f"{rig.path} is a simulated CereStim, so there is nothing to connect to. Rehearse "
            "with `topojax-rig arm --live` and no --port."
        )
    return CereStimClient()


def check_allowed(
    program: Program, ledger: Ledger | None = None, trains: int | None = None
) -> None:
    """Refuse live use without the lab's own limits, or past its limit on cumulative charge."""
    rig = program.rig
    if rig.stated.limits is None and not rig.simulated:
        raise InputError(
            f"{rig.path} names no limits file, and the defaults are not a safety certificate. "
            'Write your lab\'s limits, and name them at its top: limits = "limits.toml".'
        )
    if ledger is not None and trains is not None:
        ledger.check(program, trains)
    elif rig.limits.max_cumulative_charge_uc is not None:
        raise InputError(
            "Your limits file has max_cumulative_charge_uc. Give the implant's --ledger, and "
            "the most --trains that this session can have."
        )


@contextmanager
def armed(
    program: Program,
    stimulator: Stimulator,
    ledger: Ledger | None = None,
    trains: int | None = None,
) -> Iterator[None]:
    """Within the block, each trigger delivers `program`. Afterwards `stimulator` is closed."""
    with closing(stimulator):
        check_allowed(program, ledger, trains)
        stimulator.check(program.rig)
        try:
            stimulator.arm(program)
            log.info("armed      %r", program.condition.name)
            yield
        except BaseException as error:
            disarm(stimulator, after=error)
            if isinstance(error, DeviceError):
                raise DeviceError(f"{error} The stimulator is now disarmed.") from error
            raise
        else:
            disarm(stimulator)


def disarm(stimulator: Stimulator, after: BaseException | None = None) -> None:
    """Return once the device confirms that it is disarmed, or raise MayBeArmedError."""
    try:
        if after is not None:
            log.info("stopping   %r", after)
        stimulator.disarm()
    except BaseException as error:  # a second Ctrl-C too
        log.info("UNKNOWN    %r", error)
        raise unconfirmed(error, after) from error
    log.info("disarmed")


def unconfirmed(error: BaseException, after: BaseException | None = None) -> MayBeArmedError:
    """The warning for a disarming that failed with `error`."""
    return MayBeArmedError(
        "THE STIMULATOR MAY STILL BE ARMED. Unplug its trigger cable now, then disarm it in its "
        f"own software, or with topojax-rig disarm.\nDisarming failed: {_told(error)}"
        + ("" if after is None else f"\nBefore that: {_told(after)}")
    )


def _told(error: BaseException) -> str:
    return str(error) or type(error).__name__
