import pytest

from rigs import MAP, make_plan, make_rig, rig_command
from topojax_hardware import InputError, LimitError
from topojax_hardware.arming import armed
from topojax_hardware.ledger import Ledger
from topojax_hardware.safety import programs
from topojax_hardware.simulated import simulate

VERSION_1 = """{"format": "topojax-ledger", "version": 1, "array_sha256": "00", "entries": [
 {"session": "a", "condition": "", "trains": 2, "charge_uc": {"7": 1.0, "9": 0.25}},
 {"session": "b", "condition": "", "trains": 1, "charge_uc": {"7": 0.5}}]}"""


@pytest.fixture
def program(tmp_path):
    """510 nC a train on channel 33, and 204 nC on channel 9."""
    rig = make_rig(tmp_path, "cerestim", {"max_cumulative_charge_uc": 102})
    Ledger.start(tmp_path / "ledger.json", rig)
    plan = make_plan(rig, {33: 50, 9: 20})
    plan.save(tmp_path / "plan.json")
    return programs(plan, rig)[0]


def test_sessions_add_up_and_count_once(tmp_path, program):
    path = tmp_path / "ledger.json"
    assert Ledger.add(path, program, "monday", 100)
    once = path.read_bytes()
    assert not Ledger.add(path, program, "monday", 100)
    with pytest.raises(InputError, match="already, with 100 trains"):
        Ledger.add(path, program, "monday", 101)
    assert path.read_bytes() == once
    assert Ledger.add(path, program, '="tuesday";', 200)  # past the limit, but it happened
    assert Ledger.load(path).totals_uc == pytest.approx({33: 153, 9: 61.2})
    assert not list(tmp_path.glob("*.lock"))


def test_the_limit_is_checked_before_arming(tmp_path, program):
    Ledger.add(tmp_path / "ledger.json", program, "monday", 100)
    ledger = Ledger.load(tmp_path / "ledger.json")
    with simulate(program.rig) as device:
        with pytest.raises(InputError, match="--ledger"), armed(program, device.client()):
            pytest.fail("armed")
        with (
            pytest.raises(LimitError, match=r"channel 33 in µC is 102\.51"),
            armed(program, device.client(), ledger, 101),
        ):
            pytest.fail("armed")
        with armed(program, device.client(), ledger, 100):
            assert device.ttl()


def test_no_count_is_lost(tmp_path, program, monkeypatch):
    path = tmp_path / "ledger.json"
    Ledger.add(path, program, "monday", 100)
    before = path.read_bytes()
    with pytest.raises(InputError, match="never overwrites"):
        Ledger.start(path, program.rig)
    with pytest.raises(InputError, match="does not exist"):
        Ledger.add(tmp_path / "legder.json", program, "tuesday", 1)
    with pytest.raises(InputError, match="trains is -5"):
        Ledger.add(path, program, "tuesday", -5)
    (tmp_path / "map.csv").write_text(MAP.replace("18,0.4", "18,0.8"))
    other = make_rig(tmp_path, "cerestim")
    with pytest.raises(InputError, match="another array"):
        Ledger.add(path, programs(make_plan(other, {33: 50}), other)[0], "tuesday", 1)

    def second_writer(_):
        with pytest.raises(InputError, match="Another command"):
            Ledger.add(path, program, "wednesday", 1)
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", second_writer)
    with pytest.raises(KeyboardInterrupt):
        Ledger.add(path, program, "tuesday", 1)
    assert (path.read_bytes(), list(tmp_path.glob("*.lock"))) == (before, [])


def test_version_1_opens_and_a_damaged_ledger_does_not(tmp_path):
    (path := tmp_path / "ledger.json").write_text(VERSION_1)
    assert Ledger.load(path).totals_uc == {7: 1.5, 9: 0.25}
    for old, new, message in (
        ('"version": 1', '"version": 2', "format version 2"),
        ("0.5", "-0.5", "below 0"),
        ("]}", "", "not a valid ledger"),
    ):
        path.write_text(VERSION_1.replace(old, new))
        with pytest.raises(InputError, match=message):
            Ledger.load(path)


def test_the_commands(tmp_path, program):
    assert rig_command(tmp_path, "ledger start new.json --rig rig.toml")[0] == 0
    add = "ledger add new.json . --session monday --trains 100"
    assert "channel 33: 51 µC" in rig_command(tmp_path, add)[1]
    assert "there already" in rig_command(tmp_path, add)[1]
    assert rig_command(tmp_path, "arm . --ledger new.json --trains 100")[0] == 0
    assert (
        "max_cumulative_charge_uc"
        in rig_command(tmp_path, "arm . --ledger new.json --trains 101")[0]
    )
