import pytest

from rigs import CALIBRATION, CHANNELS, MAP, STIMULATORS, make_plan, make_rig
from topojax_hardware import InputError, LimitError
from topojax_hardware.rig import Rig, write_simulated_rig
from topojax_hardware.safety import programs


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stimulator": {"current_step_ua": None}}, "missing required field `current_step_ua`"),
        ({"stimulator": {"sample_rate_hz": None}}, "missing required field `sample_rate_hz`"),
        ({"waveform": {"polarity": None}}, "missing required field `polarity`"),
        ({"waveform": {"phase_width_us": None}}, "missing required field `phase_width_us`"),
        ({"waveform": None}, r"needs \[waveform\]"),
        ({"array": {"coating": None}}, "needs coating"),
        ({"array": {"channel_offset": None}}, "State how the array is wired"),
        ({"array": {"wiring": "map.csv"}}, "exactly one"),
        ({"array": {"channel_offset": -2}}, "channel 1 becomes -1"),
        ({"array": {"coating": "platinum"}}, "no default limit. State max_charge_nc"),
        ({"array": {"coating": "unknown"}, "limits": {"max_current_ua": 5}}, "max_charge_nc"),
        ({"waveform": {"phase_width_ms": 0.17}}, "unknown field `phase_width_ms`"),
        ({"waveform": {"phase_width_us": 0.17}}, "Give the width in microseconds"),
        ({"waveform": {"polarity": "cathodic"}}, "one of 'cathodic-first', 'anodic-first'"),
        ({"waveform": {"gap_us": -1}}, "gap_us is -1"),
        ({"stimulator": {"kind": "intan"}}, "one of 'intan-rhx', 'cerestim'"),
        ({"stimulator": {"current_step_ua": 3}}, "current_step_ua is 3"),
        ({"stimulator": {"trigger_input": "DigitalIn01;set RunMode Run"}}, "trigger_input is"),
        ({"limits": {"max_curent_ua": 50}}, "unknown field `max_curent_ua`"),
        ({"limits": {"phase_width_us": 1}}, "not a limit"),
        ({"limits": {"max_duty_cycle": 50}}, "share up to 1"),
        ({"limits": {}}, "is empty"),
        ({"kind": "opto-array", "limits": {"max_temperature_rise_c": None}}, "is empty"),
        ({"kind": "opto-array", "stimulator": {"temp_calc": "none"}}, "temp_calc is 'none'"),
        ({"kind": "opto-array", "stimulator": {"thermistors": ["a'"]}}, "thermistor is"),
    ],
)
def test_nothing_is_assumed_and_the_refusal_names_the_key(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        make_rig(tmp_path, **changes)


def test_light_needs_a_temperature_stop(tmp_path):
    with pytest.raises(InputError, match="State max_temperature_rise_c"):
        make_rig(tmp_path, "opto-array", {"max_temperature_rise_c": None, "max_leds": 2})


@pytest.mark.parametrize("value", ["nan", "inf", "0", "true", '"100"', "100,5"])
def test_a_limit_is_a_finite_number(tmp_path, value):
    rig = make_rig(tmp_path, limits={"max_current_ua": 50})
    (tmp_path / "limits.toml").write_text(f"max_current_ua = {value}")
    with pytest.raises(InputError, match=r"limits\.toml"):
        Rig.load(rig.path)


def test_a_choice_may_have_any_letter_case(tmp_path):
    typed = make_rig(tmp_path, array={"coating": "SIROF"}, waveform={"polarity": "Cathodic-First"})
    assert typed == make_rig(tmp_path)


def test_channels_are_translated_once(tmp_path):
    wiring = make_rig(tmp_path).wiring
    assert [wiring[channel] for channel in (1, 30, 33)] == ["A-000", "A-029", "B-000"]
    assert make_rig(tmp_path, "cerestim").wiring[33] == "33"


def test_a_wiring_table_as_a_spreadsheet_saves_it(tmp_path):
    array = {"channel_offset": None, "wiring": "wires.csv"}
    table = tmp_path / "wires.csv"
    table.write_text(
        "\ufeffCable 2\r\nChannel;Device channel\r\n7;c-004\r\n\r\n1;A-015\r\n", "utf-8"
    )
    rig = make_rig(tmp_path, array=array)
    assert rig.wiring == {7: "C-004", 1: "A-015"}
    with pytest.raises(InputError, match="Channel 2 is not wired"):
        programs(make_plan(rig, {2: 50}), rig)
    for rows in ("7,A-001\n1,A-001", "7,A-001\n7,A-002", "8,A-001", "7,3", '7,"A-001;x"', ""):
        table.write_text(f"channel,device_channel\n{rows}")
        with pytest.raises(InputError, match=r"wires\.csv"):
            make_rig(tmp_path, array=array)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7,1,20", "7,100,20", "from 0 to 1"),
        ("7,1,20", "7,1,2", "power rising"),
        ("7,1,20", "7,1,", "power_mw is blank"),
        ("\n7,", "\n8,", r"lacks the LEDs \[7\]"),
    ],
)
def test_each_led_needs_a_rising_calibration(tmp_path, old, new, message):
    (tmp_path / "leds.csv").write_text(CALIBRATION.replace(old, new))
    with pytest.raises(InputError, match=message):
        make_rig(tmp_path, "opto-array")


@pytest.mark.parametrize("kind", STIMULATORS)
def test_a_copy_stands_alone(tmp_path, kind):
    (lab := tmp_path / "lab").mkdir()
    (lab / "monkey's µ.csv").write_text(MAP)
    task = {"ttl_port": 'a"\n[x]\\\x7f'}
    array = {"map": "monkey's µ.csv", "name": "monkey's µ"}
    rig = make_rig(lab, kind, {"max_current_ua": 70}, array=array, task=task)
    path = rig.copy_to(tmp_path / "bundle")
    lab.rename(tmp_path / "gone")
    copy, plan = Rig.load(path), make_plan(rig, {33: 10})
    assert (copy.limits.max_current_ua, copy.task) == (70, rig.task)
    assert programs(plan, copy)[0].files() == programs(plan, rig)[0].files()


def test_a_copy_is_of_what_was_checked(tmp_path):
    rig = make_rig(tmp_path, limits={"max_current_ua": 70})
    (tmp_path / "limits.toml").write_text("max_current_ua = 700")
    with pytest.raises(InputError, match="has changed"):
        rig.copy_to(tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("changes", "most_ua"),
    [
        ({}, 100),
        ({"waveform": {"phase_width_us": 400}}, 50),
        ({"waveform": {"phase_width_us": 290}, "stimulator": {"current_step_ua": 5}}, 65),
        ({"stimulator": {"current_step_ua": 0.2}}, 51),
        ({"limits": {"max_current_ua": 200}}, 120),
    ],
)
def test_a_search_is_bounded_at_the_most_that_passes(tmp_path, changes, most_ua):
    rig = make_rig(tmp_path, **changes)
    limits = rig.search_limits()
    assert limits.max_current_ua == most_ua
    programs(make_plan(rig, {7: most_ua}, limits=limits), rig)
    with pytest.raises(InputError):
        programs(make_plan(rig, {7: most_ua + rig.current_step_ua}, limits=rig.limits), rig)


def test_a_search_keeps_to_the_pulse_count_and_the_calibration(tmp_path):
    assert make_rig(tmp_path, waveform={"train_ms": 1000}).search_limits().max_frequency_hz == 256
    assert make_rig(tmp_path, "opto-array", {"max_power_mw": 30}).search_limits().max_power_mw == 20


@pytest.mark.parametrize(("source", "count"), [("map.csv", len(CHANNELS)), ("8x8", 64)])
def test_the_simulated_rig_takes_the_papers_dose(tmp_path, source, count):
    (tmp_path / "map.csv").write_text(MAP)
    write_simulated_rig(tmp_path / "rig.toml", source)
    rig = Rig.load(Rig.load(tmp_path / "rig.toml").copy_to(tmp_path / "copy"))
    assert (rig.simulated, len(rig.wiring)) == (True, count)
    assert programs(make_plan(rig, {1: 50}), rig)[0].trains["A-000"].pulses == 60
    with pytest.raises(LimitError):
        rig.search_limits().check_value("current_ua", 101)
