import os
import signal
import socket
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from PIL import Image

from rigs import make_plan, make_rig, rig_command
from topojax_hardware import ImageSequence, InputError
from topojax_hardware.arming import armed, connect
from topojax_hardware.drivers.rhx import RhxClient
from topojax_hardware.errors import DeviceError, MayBeArmedError
from topojax_hardware.files import sha256_of
from topojax_hardware.safety import programs
from topojax_hardware.simulated import Faults, simulate

LIVE = ("intan-rhx", "cerestim")


def live_program(folder, kind="intan-rhx", doses=None, name="site", **changes):
    rig = make_rig(folder, kind, {"max_current_ua": 100}, **changes)
    return programs(make_plan(rig, doses or {33: 50}, name=name), rig)[0]


@pytest.mark.parametrize(("polarity", "sign"), [("cathodic-first", -1), ("anodic-first", 1)])
@pytest.mark.parametrize(("kind", "channels"), [("intan-rhx", "B-000 A-008"), ("cerestim", "33 9")])
def test_a_trigger_fires_the_planned_channels_while_armed(tmp_path, kind, channels, polarity, sign):
    program = live_program(tmp_path, kind, {33: 50, 9: 20}, waveform={"polarity": polarity})
    with simulate(program.rig) as device:
        assert device.ttl() == {}
        with armed(program, device.client()):
            fired = {c: (f.first_ua, f.second_ua, f.pulses) for c, f in device.ttl().items()}
        assert device.ttl() == {}
    one, other = channels.split()
    assert fired == {one: (50 * sign, -50 * sign, 60), other: (20 * sign, -20 * sign, 60)}


def test_a_channel_left_enabled_does_not_fire_even_if_rhx_shows_it_off(tmp_path):
    program = live_program(tmp_path)
    with simulate(program.rig) as rhx:
        for channel in ("A-003", "D-031"):
            rhx.answer(f"set {channel}.Source DigitalIn02;set {channel}.StimEnabled True")
        rhx.answer("execute UploadStimParameters;set D-031.StimEnabled False;set RunMode Run")
        del rhx.channels["C-000"]
        assert rhx.ttl().keys() == {"A-003", "D-031"}
        with armed(program, rhx.client()):
            assert rhx.ttl().keys() == {"B-000"}
        rhx.answer("set RunMode Run")
        assert rhx.ttl() == {}


def test_the_simulated_rhx_fails_silently_where_the_real_one_does(tmp_path):
    with simulate(make_rig(tmp_path)) as rhx:
        settings = {
            "Source": "DigitalIn02",
            "StimEnabled": True,
            "NumberOfStimPulses": 60,
            "FirstPhaseAmplitudeMicroAmps": 256,
            "SecondPhaseAmplitudeMicroAmps": 255,
        }
        assert rhx.answer(";".join(f"set a-000.{k} {v}" for k, v in settings.items())) == ""
        assert rhx.answer("set RunMode Run;execute UploadStimParameters A-0") == ""
        assert rhx.ttl() == {}
        assert rhx.answer("execute UploadStimParameters A-000") == ""
        assert rhx.ttl()["A-000"] == pytest.approx((0, 100, 0, 255, 100, 100, 1))
        assert rhx.answer("get A-000.FirstPhaseAmplitudeMicroAmps;get RunMode") == (
            "Return: FirstPhaseAmplitudeMicroAmps 256Return: RunMode Run"
        )
        assert rhx.answer("get Type\nget Type").startswith("Error")


def test_a_cerestim_falls_short_past_its_compliance_without_a_word(tmp_path):
    program = live_program(tmp_path, "cerestim")
    with simulate(program.rig) as device, armed(program, device.client()):
        device.impedance_kohm = 380
        assert device.ttl()["33"].first_ua == -25


@pytest.mark.parametrize("size", [1, 7])
def test_split_replies_change_nothing(tmp_path, size):
    program = live_program(tmp_path)
    with simulate(program.rig) as rhx:
        rhx.faults.reply_bytes = size
        with armed(program, rhx.client()):
            assert rhx.ttl()["B-000"].pulses == 60
        assert rhx.ttl() == {}


@pytest.mark.parametrize(
    ("kind", "reconnects"), [("intan-rhx", True), ("intan-rhx", False), ("cerestim", False)]
)
def test_a_drop_at_any_point_ends_disarmed_or_loudly(tmp_path, kind, reconnects):
    program = live_program(tmp_path, kind)
    with simulate(program.rig) as device, armed(program, device.client()):
        armed_at = len(device.commands)
    total, outcomes = len(device.commands), set()
    points = {*range(1, total, total // 8), *range(armed_at - 8, armed_at + 6)}
    for drop_after in sorted(points & {*range(total - 1)}):
        with simulate(program.rig) as device:
            device.faults = Faults(drop_after=drop_after, reconnects=reconnects)
            error = None
            try:
                with armed(program, device.client()):
                    pass
            except DeviceError as raised:
                error = raised
            is_loud, is_armed = isinstance(error, MayBeArmedError), bool(device.ttl())
            assert is_loud or not is_armed
            assert error or drop_after >= armed_at
            assert sum(c in ("set RunMode Run", "trigger_stimulus") for c in device.commands) <= 1
            outcomes.add((is_loud, is_armed))
    assert outcomes == {(False, False)} if reconnects else (True, True) in outcomes


@pytest.mark.parametrize(
    ("kind", "faults", "is_loud"),
    [
        ("intan-rhx", Faults(wrong_read_back="SecondPhaseAmplitudeMicroAmps"), False),
        ("intan-rhx", Faults(wrong_read_back="Polarity"), False),
        ("intan-rhx", Faults(ignored="set B-000.PulseOrTrain"), False),
        ("intan-rhx", Faults(ignored="set RunMode Run"), False),
        ("intan-rhx", Faults(wrong_read_back="StimEnabled"), True),
        ("cerestim", Faults(wrong_read_back="width2"), False),
        ("cerestim", Faults(wrong_read_back="anodicFirst"), False),
        ("cerestim", Faults(ignored="trigger_stimulus"), False),
    ],
)
def test_a_wrong_read_back_never_arms(tmp_path, kind, faults, is_loud):
    program = live_program(tmp_path, kind)
    with simulate(program.rig) as device:
        device.faults = faults
        with pytest.raises(DeviceError) as raised, armed(program, device.client()):
            pytest.fail("armed")
        assert (device.ttl(), isinstance(raised.value, MayBeArmedError)) == ({}, is_loud)


@pytest.mark.parametrize(
    ("kind", "ignored"), [("intan-rhx", "set RunMode Stop"), ("cerestim", "stop_trigger")]
)
def test_a_device_that_stays_armed_is_reported(tmp_path, kind, ignored):
    program = live_program(tmp_path, kind)
    with simulate(program.rig) as device:
        with pytest.raises(MayBeArmedError, match="MAY STILL BE"), armed(program, device.client()):
            device.faults.ignored = ignored
        assert device.ttl()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("kind", LIVE)
def test_an_error_in_the_block_disarms(tmp_path, kind, error):
    program = live_program(tmp_path, kind)
    with simulate(program.rig) as device:
        with pytest.raises(error), armed(program, device.client()):
            raise error
        assert device.ttl() == {}


def test_ctrl_c_between_a_question_and_its_answer_disarms_on_the_same_connection(tmp_path):
    program = live_program(tmp_path)
    with simulate(program.rig) as rhx:
        client = rhx.client()
        with pytest.raises(KeyboardInterrupt), armed(program, client):
            client._connect = None
            client._send("get RunMode;get Type;")
            raise KeyboardInterrupt
        assert rhx.ttl() == {}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("StimStepSizeMicroAmps", "10", "StimStepSizeMicroAmps 10"),
        ("SampleRateHertz", "20000", "SampleRateHertz 20000"),
        ("Type", "ControllerRecordUSB3", "only records"),
        ("Synthetic", "True", "simulated = false"),
        ("RunMode", "Record", "is recording"),
    ],
)
def test_another_rhx_than_stated_is_left_untouched(tmp_path, name, value, message):
    program = live_program(tmp_path)
    with simulate(program.rig) as rhx:
        rhx.status[name] = value
        with pytest.raises(DeviceError, match=message), armed(program, rhx.client()):
            pytest.fail("armed")
        assert all(command.startswith("get ") for command in rhx.commands)


@pytest.mark.parametrize("kind", LIVE)
def test_a_real_device_needs_a_limits_file_which_simulated_cannot_replace(tmp_path, kind):
    real = make_rig(tmp_path, kind)
    for rig, message in (
        (real, "names no limits file"),
        (make_rig(tmp_path, kind, stimulator={"simulated": True}), "simulated"),
    ):
        (program,) = programs(make_plan(rig, {33: 50}), rig)
        with simulate(real) as device:
            with pytest.raises(Exception, match=message), armed(program, device.client()):
                pytest.fail("armed")
            assert not any(command.startswith(("set", "conf")) for command in device.commands)


def test_a_server_that_never_answers_times_out(tmp_path):
    program = live_program(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = RhxClient(*silent.getsockname(), timeout_s=0.05)
        with pytest.raises(DeviceError, match="timed out"), armed(program, client):
            pytest.fail("armed")


def test_connecting_says_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "br_stimpy", None)
    for kind, message in (
        ("intan-rhx", "no port"),
        ("ripple", "export"),
        ("cerestim", "br_stimpy"),
    ):
        with pytest.raises((InputError, DeviceError), match=message):
            connect(make_rig(tmp_path, kind))
    assert "MAY STILL BE ARMED" in rig_command(tmp_path, "disarm rig.toml")[0]


@pytest.mark.parametrize("kind", LIVE)
def test_no_name_reaches_a_device(tmp_path, kind):
    sent = []
    for name in ("site", "='a\";set A-001.StimEnabled True;\n"):
        program = live_program(tmp_path, kind, name=name)
        with simulate(program.rig) as device, armed(program, device.client()):
            sent.append(device.commands)
    assert sent[0] == sent[1]


def test_arm_is_a_dry_run_unless_told_and_disarms_when_killed(tmp_path, monkeypatch):
    rig = live_program(tmp_path).rig
    make_plan(rig, {33: 50}, {9: 20}).save(tmp_path / "plan.json")
    seen, marker = [], tmp_path / "armed.txt"
    (tmp_path / "manifest.json").touch()
    monkeypatch.setattr("topojax_hardware.cli_options.verify_bundle", str)

    def kill():
        assert marker.read_text() == "site2"
        seen.append(rhx.ttl())
        os.kill(os.getpid(), signal.SIGTERM)
        pytest.fail("not interrupted")

    with simulate(rig) as rhx:
        line = f"arm . --port {rhx.port}"
        assert "1 'site1', 2 'site2'" in rig_command(tmp_path, line)[0]
        code, output = rig_command(tmp_path, f"{line} --condition 2")
        assert (code, "Dry run" in output, rhx.commands) == (0, True, [])
        code, output = rig_command(
            tmp_path, f"{line} --condition site2 --live", SimpleNamespace(readline=kill)
        )
        assert (code, "Disarmed" in output, list(seen[0]), rhx.ttl()) == (0, True, ["A-008"], {})
        assert marker.read_text() == ""
        marker.write_text("site2")  # as after a crash
        rhx.answer("set A-008.StimEnabled True;execute UploadStimParameters")
        assert rig_command(tmp_path, f"disarm . --port {rhx.port}")[0] == 0
        rhx.answer("set RunMode Run")
        assert (rhx.ttl(), marker.read_text()) == ({}, "")
    log = (tmp_path / "topojax-rig.log").read_text()
    assert "commanded  set A-008.NumberOfStimPulses 60" in log
    assert "confirmed  A-008.NumberOfStimPulses 60" in log


@pytest.mark.parametrize(("kind", "channel"), [("intan-rhx", "B-000"), ("cerestim", "33")])
def test_a_rehearsal_needs_nothing_running(tmp_path, kind, channel):
    rig = make_rig(tmp_path, kind, stimulator={"simulated": True})
    make_plan(rig, {33: 50}).save(tmp_path / "plan.json")
    assert (
        f"channel 33, which is {channel}"
        in rig_command(tmp_path, "check plan.json --rig rig.toml")[1]
    )
    assert (
        f"fires {channel}: 60 pulses at 300 Hz: -50 µA" in rig_command(tmp_path, "arm . --live")[1]
    )
    code, output = rig_command(tmp_path, "simulate rig.toml")
    assert "fires nothing" in output if kind == "intan-rhx" else "intan-rhx" in code


def test_a_bundle_is_armed_only_as_it_was_exported(tmp_path):
    rig = make_rig(
        tmp_path, stimulator={"simulated": True}, task={"software": "monkeylogic", "ttl_port": 1}
    )
    images = ("first.png", "last.png")
    for shade, image in enumerate(images):
        Image.new("RGB", (8, 8), shade).save(tmp_path / image)
    sequence = ImageSequence(images=images, sha256=tuple(sha256_of(tmp_path / i) for i in images))
    plan = make_plan(rig, {33: 50})
    conditions = (replace(plan.conditions[0], sequences=(sequence,)),)
    replace(plan, conditions=conditions).save(tmp_path / "plan.json")
    code, output = rig_command(tmp_path, "export . --rig rig.toml --out day --trials 8")
    assert (code, "for rehearsal only" in output) == (0, True)
    output = rig_command(tmp_path, "arm day --live")[1]
    assert "fires B-000: 60 pulses" in output and "ARMED" not in output
    assert not (tmp_path / "day" / "armed.txt").exists()
    assert rig_command(tmp_path, "arm day --rig rig.toml")[0] == 0
    make_rig(tmp_path, waveform={"train_ms": 400})
    assert "Export again" in rig_command(tmp_path, "arm day --rig rig.toml")[0]
    (tmp_path / "day" / "rig.toml").write_text(
        (tmp_path / "day" / "rig.toml").read_text().replace("offset = -1", "offset = 0")
    )
    assert "'rig.toml' has changed" in rig_command(tmp_path, "arm day")[0]
