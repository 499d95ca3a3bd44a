import pytest

from keras_mutualnet_cli import options
from keras_mutualnet_cli.commands import COMMANDS
from keras_mutualnet_cli.main import _parse, main
from tests.processes import run_python


def test_help_and_flag_errors_load_no_tensorflow():
    code = """
import sys
from keras_mutualnet_cli.main import main
main(["--help"]), main(["run", "--help"])
try:
    main(["run", "--dta", "x"])
except SystemExit:
    print({"tensorflow", "keras", "numpy"} & set(sys.modules))
"""
    assert run_python(code).endswith("set()\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_that_parses(name, capsys):
    main([name, "--help"])
    example = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("Example: "))
    assert set(COMMANDS[name].required) <= set(_parse(name, example.split()[3:]))


def test_every_flag_belongs_to_a_command():
    used = {flag for command in COMMANDS.values() for flag in (*command.required, *command.optional)}
    assert set(options._FLAGS) == used | {"json", "verbose"}


def test_budgets_as_people_write_them_and_a_flag_file(tmp_path):
    (tmp_path / "flags").write_text("# The board\r\n--max_ram=256kB\r\n\r\n--max_flash=1 MiB\r\n")
    arguments = [
        "--out",
        "o",
        "--flagfile",
        str(tmp_path / "flags"),
        "--max_macs",
        "20M",
        "--max_latency=2.5ms",
    ]
    expected = {"out": "o", "max_ram": 256e3, "max_flash": 2**20, "max_macs": 2e7, "max_latency": 2.5}
    assert _parse("export", arguments) == expected
    assert _parse("run", ["--data=d", "--out=o", "--input_range", "-1,1", "--noflip", "--seed=0"]) == {
        **{"data": "d", "out": "o", "input_range": (-1, 1), "flip": False, "seed": 0}
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "no command 'trian'"),
        (["run", "--data=d", "--out=o", "--epoch=3"], "Did you mean --epochs?"),
        (["run", "--data=d"], "needs --out"),
        (["table", "--out=o", "--max_ram=lots"], "such as 256kB"),
        (["table", "--out=o", "--max_macs=1,5M"], "such as 20M"),
        (["table", "--out=o", "--min_accuracy=85"], "0.85 or 85%"),
        (["table", "--out=o", "--flagfile=missing"], "flagfile"),
        (["demo", "--out=o", "extra"], "'extra' is not a flag"),
        (["predict", "--model=m"], "one or more images"),
    ],
)
def test_mistakes_get_one_message(arguments, message, refusal):
    assert message in refusal(*arguments)
