import json
import sys

import numpy as np
import pytest

from keras_mutualnet.data import resize
from keras_mutualnet_runtime import benchmark_on_android
from keras_mutualnet_runtime.switcher import fit_to
from keras_mutualnet_runtime.timings import read_timings

CLEAN = [("w025_r16.tflite", 1.25), ("w100_r28.tflite", 1200.5)]
FORMS = {
    "clean": "file,latency_ms\nw025_r16.tflite,1.25\nw100_r28.tflite,1200.5\n",
    "semicolons and decimal commas": "file;latency_ms\r\nw025_r16.tflite;1,25\r\nw100_r28.tflite;1.200,5\r\n",
    "letter case and units": "FILE,Latency (ms)\nw025_r16.tflite, 1.25 ms\nw100_r28.tflite,1.2005 s\n",
    "empty rows": "\nfile,latency_ms\n,\nw025_r16.tflite,1.25\n\nw100_r28.tflite,1200.5\nw050_r20.tflite,\n",
    "title": "Model latency, Pixel 8\n\nfile\tlatency_ms\nw025_r16.tflite\t1.25\nw100_r28.tflite\t1200.5\n",
    "microseconds": 'notes,time (µs),model\n"a, b",1250,out/w025_r16.tflite\n,1200500,C:\\w100_r28.tflite\n',
    "quoted": '"file","latency_ms"\n"w025_r16.tflite","1,25"\n"w100_r28.tflite","1200,5"\n',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_a_csv_as_people_save_it_equals_the_clean_one(form, encoding, tmp_path):
    (tmp_path / "times.csv").write_bytes(FORMS[form].encode(encoding))
    found = read_timings(tmp_path / "times.csv")
    assert [(each.file, round(each.milliseconds, 9)) for each in found] == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.tflite,1.5\n", "no header"),
        ("file,latency_ms\n", "holds no latency"),
        ("file,latency_ms\na.tflite,1,5\n", "line 2 has more cells"),
        ("file;latency_ms\na.tflite;1.250\n", "decimals or thousands"),
        ("file;latency_ms\na.tflite;1.5\nb.tflite;2,5\n", "Use one kind"),
        ("file,latency_ms\na.tflite,fast\n", "line 2 gives a.tflite the latency 'fast'"),
        ("file,latency_ms\na.tflite,-2\n", "line 2"),
        ("file,CPU latency,GPU latency\na.tflite,1,2\n", "several columns"),
        ("STARTING!\nGraph: [a.tflite]\nERROR: Failed to load model\n", "a.tflite has no timings"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, message, tmp_path):
    (tmp_path / "times.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_timings(tmp_path / "times.csv")


_ADB = """#!{python}
import json, pathlib, shlex, sys
with open(pathlib.Path(__file__).with_name("calls"), "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
words = shlex.split(sys.argv[-1]) if sys.argv[-2] == "shell" else [""]
if words[0] == "getprop":
    print("Pixel 8")
elif words[0].endswith("benchmark_model"):
    graph, threads = (word.split("=", 1)[1] for word in words[1:])
    if "broken" in graph:
        sys.exit("ERROR: Benchmarking failed.")
    average = "1.24027e+06" if "large" in graph else "5628.9"
    print(f'''INFO: STARTING!
INFO: Log parameter values verbosely: [0]
INFO: Num threads: [{{threads}}]
INFO: Graph: [{{graph}}]
INFO: #threads used for CPU inference: [{{threads}}]
INFO: Loaded model {{graph}}
INFO: Initialized session in 7.003ms.
INFO: count=9 first=5690 curr=5627 min=5625 max=5690 avg=5641.2 std=24

INFO: count=50 first=5628 curr=5623 min=5622 max=5670 avg={{average}} std=79

INFO: Inference timings in us: Init: 7003, First inference: 5690, Warmup (avg): 5641.2, \
Inference (avg): {{average}}''')
"""


def test_the_adb_script_against_a_stand_in(tmp_path):
    adb = tmp_path / "adb"
    adb.write_text(_ADB.format(python=sys.executable))
    adb.chmod(0o755)
    log = benchmark_on_android(
        ["it's small.tflite", "large.tflite"], adb, threads=2, serial="X1", adb=str(adb)
    )
    (tmp_path / "log.txt").write_text(log)
    found = [
        (each.file, each.milliseconds, each.device, each.conditions)
        for each in read_timings(tmp_path / "log.txt")
    ]
    conditions = ("Pixel 8", "benchmark_model, threads: 2")
    assert found == [
        ("it's small.tflite", pytest.approx(5.6289), *conditions),
        ("large.tflite", 1240.27, *conditions),
    ]

    with pytest.raises(OSError, match="Benchmarking failed"):
        benchmark_on_android(["broken.tflite"], adb, serial="X1", adb=str(adb))
    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    assert all(call[:2] == ["-s", "X1"] for call in calls)
    assert sum(call[-1].startswith("rm -r /data/local/tmp/keras-mutualnet-") for call in calls) == 2


@pytest.mark.parametrize(
    ("before", "after"), [((20, 30, 3), (8, 11, 3)), ((5, 5, 1), (9, 9, 1)), ((40, 2), (13, 2))]
)
def test_resizing_without_tensorflow_follows_the_one_rule(before, after):
    batch = np.random.default_rng(0).uniform(0, 255, (2, *before))
    np.testing.assert_allclose(fit_to(batch, after), resize(batch, after[:-1]), atol=1e-2)
