import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rigs import CHANNELS, MAP, STIMULATORS, make_plan, make_rig
from topojax_hardware import Condition, Contact, InputError, LimitError, Limits, Plan
from topojax_hardware.safety import programs
from topojax_hardware.simulated import Fired, SimulatedCereStim, simulate

ELECTRICAL = ("intan-rhx", "cerestim", "ripple")
LAX = Limits(max_current_ua=1e4, max_frequency_hz=1e4, max_summed_charge_nc=1e6, max_power_mw=1e3)


def fired_by_files(program):
    """What the exported text delivers, by each device's own reading of it."""
    (text,) = program.files().values()
    if program.rig.stimulator.kind == "intan-rhx":
        with simulate(program.rig) as rhx:
            assert rhx.answer(text + "set RunMode Run") == ""
            return rhx.ttl()
    if program.rig.stimulator.kind == "cerestim":
        script, device = json.loads(text), SimulatedCereStim(program.rig.stimulator)
        for pattern in script["patterns"]:
            device.configure_stimulus_pattern(**pattern | {"afcf": device.WFType[pattern["afcf"]]})
        device.begin_sequence()
        for stimulus in script["group"]:
            device.auto_stimulus(**stimulus)
        device.end_sequence()
        device.trigger_stimulus(device.TriggerType[script["trigger"]])
        return device.ttl()
    step_ua = float(re.search(r"^step_ua = (.*);", text, re.MULTILINE)[1])
    fields = {k: v.split(",") for k, v in re.findall(r"(\w+)=([\d.,]*),;", text)}
    assert list(fields) == ["Elect", "TL", "Freq", "Dur", "Amp", "TD", "FS", "PL"]
    fired = {}
    for channel, length, frequency, width, steps, _, _, cathodic in zip(
        *fields.values(), strict=True
    ):
        assert int(steps) <= 127
        first_ua = int(steps) * step_ua * (-1 if cathodic == "1" else 1)
        width_us = round(float(width) * 30) * 100 / 3
        pulses = int(float(length) * int(frequency) / 1000 + 1e-9)
        fired[channel] = Fired(first_ua, width_us, 0, -first_ua, width_us, int(frequency), pulses)
    return fired


@pytest.mark.parametrize(("polarity", "first_ua"), [("cathodic-first", -50), ("anodic-first", 50)])
@pytest.mark.parametrize(
    ("kind", "stimulator", "channel", "timing"),
    [
        ("intan-rhx", {}, "B-000", (500 / 3, 200 / 3, 300)),
        ("intan-rhx", {"sample_rate_hz": 25000}, "B-000", (160, 80, 25000 / 84)),
        (
            "intan-rhx",
            {"sample_rate_hz": 20000, "current_step_ua": 10},
            "B-000",
            (150, 50, 2e4 / 67),
        ),
        ("cerestim", {}, "33", (170, 60, 300)),
        ("ripple", {"current_step_ua": 5}, "33", (500 / 3, 0, 300)),
    ],
)
def test_the_papers_train_passes_and_its_simulated_one_does_not(
    tmp_path, kind, stimulator, channel, timing, polarity, first_ua
):
    rig = make_rig(tmp_path, kind, stimulator=stimulator, waveform={"polarity": polarity})
    (program,) = programs(make_plan(rig, {33: 50}), rig)
    width_us, gap_us, frequency_hz = timing
    expected = (first_ua, width_us, gap_us, -first_ua, width_us, frequency_hz, 60)
    assert fired_by_files(program) == {channel: pytest.approx(expected)}
    (row,) = program.rows()
    assert (row["requested_charge_nc"], row["delivered_charge_nc"]) == pytest.approx(
        (8.5, width_us / 20)
    )
    assert "nC a phase" in program.warnings[0]
    with pytest.raises(LimitError, match="1000, above the limit of 100"):
        programs(make_plan(rig, {33: 1000}, limits=LAX), rig)


def around(low, high, far):
    """Mostly values that can pass, with the limit itself and values beyond it."""
    usual = st.floats(low, high)
    return st.one_of(usual, usual, st.floats(0.9 * high, high), st.just(high), st.floats(low, far))


@pytest.mark.parametrize("kind", ELECTRICAL)
def test_whatever_passes_is_balanced_and_within_the_limits(tmp_path, kind):
    devices = {
        "intan-rhx": {
            "current_step_ua": st.sampled_from([0.2, 0.5, 1, 2, 5, 10]),
            "sample_rate_hz": st.sampled_from([20000, 25000, 30000]),
        },
        "cerestim": {"modules": st.sampled_from([3, 16])},
        "ripple": {"current_step_ua": st.sampled_from([1, 2, 5, 20])},
    }
    waveform = {
        "phase_width_us": around(50, 200, 600),
        "gap_us": st.floats(53, 200),
        "train_ms": around(50, 500, 1500),
        "min_rest_ms": st.floats(300, 3000),
    }
    passed = []

    @settings(max_examples=60)
    @given(
        st.fixed_dictionaries(devices[kind]),
        st.fixed_dictionaries(waveform),
        st.dictionaries(st.sampled_from(CHANNELS), around(20, 100, 130), min_size=1, max_size=4),
        around(20, 300, 400),
    )
    def holds(stimulator, waveform, currents_ua, frequency_hz):
        limits = {"max_summed_charge_nc": 45, "max_charge_nc": 19}
        rig = make_rig(tmp_path, kind, limits, stimulator=stimulator, waveform=waveform)
        plan = make_plan(rig, currents_ua, frequency_hz=frequency_hz, limits=LAX)
        try:
            (program,) = programs(plan, rig)
        except InputError:
            return passed.append(False)
        passed.append(True)
        fired, slack = fired_by_files(program), 1 + 1e-9
        assert fired.keys() == {rig.wiring[channel] for channel in currents_ua}
        assert not {7, 18} <= currents_ua.keys()
        assert sum(train.second_ua * train.second_us for train in fired.values()) <= 45e3 * slack
        for channel, asked_ua in currents_ua.items():
            train, told = fired[rig.wiring[channel]], program.trains[rig.wiring[channel]]
            assert train.first_ua * train.first_us == -train.second_ua * train.second_us
            assert 0.9 * asked_ua / slack <= train.second_ua <= min(asked_ua, 100) * slack
            assert train.second_ua * train.second_us <= 19e3 * slack
            assert train.frequency_hz <= min(frequency_hz, 300) * slack
            assert train.pulses == int(waveform["train_ms"] * frequency_hz / 1000 * (1 + 1e-12))
            last_onset_ms = 1000 * (train.pulses - 1) / train.frequency_hz
            assert last_onset_ms <= min(1000, waveform["min_rest_ms"])
            assert (train.second_ua, train.second_us, train.frequency_hz) == pytest.approx(
                (told.current_ua, told.phase_width_us, told.frequency_hz)
            )

    holds()
    assert 0.1 < sum(passed) / len(passed) < 0.95


@pytest.mark.parametrize(
    ("changes", "doses", "frequency_hz", "message"),
    [
        # 19.8 nC as asked for, and 21 nC once 220 µs has become seven ticks
        ({"waveform": {"phase_width_us": 220}}, {7: 90}, 300, "is 21, above the limit max_charge"),
        ({}, dict.fromkeys(CHANNELS[:9], 100), 300, "150 nC"),
        ({}, {7: 50}, 301, "frequency_hz is 301"),
        ({"waveform": {"train_ms": 1200, "min_rest_ms": 5000}}, {7: 50}, 100, "max_train_ms"),
        ({"waveform": {"min_rest_ms": 190}}, {7: 50}, 300, "max_duty_cycle"),
        ({}, {7: 50, 18: 50}, 300, "7 and 18 are 0.4 mm apart"),
        (
            {"stimulator": {"current_step_ua": 0.1}},
            {7: 50},
            300,
            "500, and intan-rhx can do 1 to 255",
        ),
        ({"stimulator": {"current_step_ua": 10}}, {7: 19}, 300, "19 would become 10"),
        ({"kind": "ripple"}, {7: 50}, 7, "frequency_hz 7 would become 6"),
        ({}, {7: 0.5}, 300, "comes to 0"),
        ({}, {7: 50}, 0, "no whole period"),
        ({"waveform": {"train_ms": 900}}, {7: 50}, 300, "pulses comes to 270"),
        ({"waveform": {"phase_width_us": 1700}}, {7: 5}, 300, "run into each other"),
        ({"kind": "cerestim"}, {7: 50}, 15, "time between pulses"),
        ({"kind": "cerestim", "waveform": {"gap_us": 50}}, {7: 50}, 300, "gap_us comes to 50"),
        ({"kind": "cerestim", "stimulator": {"modules": 1}}, {7: 5, 1: 5}, 300, "can drive 1"),
        ({"kind": "opto-array"}, {7: 11.5}, 0, "power_mw is 11.5"),
        ({"kind": "opto-array"}, {7: 1, 1: 1}, 0, "max_leds"),
        ({"kind": "opto-array", "light": {"duration_ms": 300}}, {7: 1}, 0, "max_light_ms"),
        ({"kind": "opto-array", "light": {"duration_ms": 194}}, {7: 1}, 0, "busy for 9506 ms"),
        ({"kind": "opto-array", "limits": {"max_power_mw": 30}}, {7: 21}, 0, "from 0 to 20 mW"),
    ],
)
def test_each_limit_refuses(tmp_path, changes, doses, frequency_hz, message):
    rig = make_rig(tmp_path, **changes)
    with pytest.raises(InputError, match=f"Condition 1: .*{message}"):
        programs(make_plan(rig, doses, frequency_hz=frequency_hz, limits=LAX), rig)


def test_only_the_labs_file_raises_a_limit(tmp_path):
    rig = make_rig(tmp_path, limits={"max_current_ua": 150, "max_charge_nc": 25})
    plan = make_plan(rig, {7: 150}, limits=LAX)
    assert programs(plan, rig)[0].trains["A-006"].current_ua == 150
    with pytest.raises(LimitError):
        programs(plan, make_rig(tmp_path))


def test_a_plan_must_be_for_this_rig(tmp_path):
    rig = make_rig(tmp_path)
    plan = make_plan(rig, {7: 50}, {18: 50})
    on_the_sheet = Contact(site_mm=(1, 1), current_ua=50, frequency_hz=300)
    for wrong, message in (
        (Plan(conditions=(Condition(contacts=(on_the_sheet,)),)), "no channels.*topojax plan"),
        (replace(plan, electrodes=()), "not the array that they are on"),
        (replace(plan, electrodes=plan.electrodes[1:]), "channel 1 is absent in the plan"),
        (replace(plan, min_manhattan_mm=1.2), "0.4 mm apart"),
        (make_plan(make_rig(tmp_path, "opto-array"), {7: 5}), "intan-rhx cannot deliver"),
    ):
        with pytest.raises(InputError, match=message):
            programs(wrong, rig)
    (tmp_path / "map.csv").write_text(
        MAP.replace("\n7,", "\nx,").replace("\n9,", "\n7,").replace("\nx,", "\n9,")
    )
    with pytest.raises(InputError, match=r"another array: channel 7 is at \(0, 0\)"):
        programs(plan, make_rig(tmp_path))


def test_light_never_exceeds_what_was_asked(tmp_path):
    rig = make_rig(tmp_path, "opto-array")

    @given(st.sampled_from(CHANNELS), st.floats(0.01, 11))
    def holds(channel, power_mw):
        text = programs(make_plan(rig, {channel: power_mw}), rig)[0].files()["opto_array.mwel"]
        zero, (lit, value) = re.findall(r"channels = (\S+); value = ([\d.]+)", text)
        fraction, knee_mw = round(float(value) * 65535) / 65535, 8 + channel / 10
        given_mw = 2 * min(fraction, 0.5) * knee_mw + 2 * max(fraction - 0.5, 0) * (20 - knee_mw)
        assert (zero, lit) == (("1:64", "0"), str(channel))
        assert power_mw - 1e-3 < given_mw <= power_mw + 1e-9
        assert re.findall(r"duration = (\d+)", text) == ["150000", "150000"]
        assert "led_temp_c > led_baseline_c + 1.0" in text
        assert "led_temp_c > 39.0" in text

    holds()


@pytest.mark.parametrize("kind", STIMULATORS)
def test_no_name_reaches_a_devices_file(tmp_path, kind):
    rig = make_rig(tmp_path, kind)
    plain, hostile = (
        programs(make_plan(rig, {7: 10}, name=name), rig)[0].files()
        for name in ("site", "='a\";set A-001.StimEnabled True;\n%end")
    )
    assert plain == hostile
